"""What other rules need in order to take a postlink_binary where they took its binary."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("@rules_cc//cc/common:cc_shared_library_info.bzl", "CcSharedLibraryInfo")
load(":link.bzl", "has_soname")
load(":main_file.bzl", "is_library_name", "main_file")
load(":runfiles.bzl", "linking_arguments")
load(":tool.bzl", "work_file")

def is_library(target):
    return CcSharedLibraryInfo in target or is_library_name(main_file(target).basename)

def paths_from_library(link):
    """Returns the paths to the folder of a work file from the places where an optimized library is loaded, other than its own."""
    folder = link.dirname.removeprefix(link.root.path + "/")
    return [
        # From NAME.postlink/lib.
        "../" + folder.rpartition(".postlink/")[2],
        # From a folder in _solib_: in the output tree, and in runfiles.
        "../../" + folder,
        "../../" + link.short_path.rpartition("/")[0],
    ]

def _shared_library_info(ctx, plain, original, ours):
    return CcSharedLibraryInfo(
        dynamic_deps = plain.dynamic_deps,
        exports = plain.exports,
        link_once_static_libs = plain.link_once_static_libs,
        linker_input = cc_common.create_linker_input(
            owner = ctx.label,
            libraries = depset([
                ours if original in [library.resolved_symlink_dynamic_library, library.dynamic_library] else library
                for library in plain.linker_input.libraries
            ]),
        ),
    )

def for_consumers(ctx, target, out, is_optimized):
    """Returns what a postlink_binary hands on besides its own outputs.

    Args:
        ctx: The context of the postlink_binary.
        target: Its `binary`.
        out: The File that stands in for that.
        is_optimized: False if `out` is a link to the plain file.

    Returns:
        A struct: the default output `file`, and more `runfiles`, `providers` and output `groups`.
    """
    groups = {name: target[OutputGroupInfo][name] for name in dir(target[OutputGroupInfo]) if name in target[OutputGroupInfo]} if OutputGroupInfo in target else {}
    kept = {} if is_optimized else {name: files for name, files in groups.items() if not name.startswith("_")}
    if not is_library(target):
        return struct(file = out, runfiles = ctx.runfiles(), providers = [target[CcInfo]] if CcInfo in target else [], groups = kept)

    # The CcInfo of a library is left out: it names the plain file, and only Bazel can make another.
    original = main_file(target)
    named = original
    providers = [target[CcSharedLibraryInfo]] if CcSharedLibraryInfo in target else []
    files = []
    if is_optimized:
        named = work_file(ctx, "lib/" + original.basename)
        ctx.actions.symlink(output = named, target_file = out)
        if providers:
            ours = cc_common.create_library_to_link(actions = ctx.actions, dynamic_library = named, **linking_arguments(ctx))
            providers = [_shared_library_info(ctx, providers[0], original, ours)]
            files.append(ours.dynamic_library)

    # Rules know a library by its extension, and the loader by its soname.
    file = out if is_library_name(out.basename) and not has_soname(target) else named
    return struct(
        file = file,
        runfiles = ctx.runfiles(files + [file]),
        providers = providers,
        groups = {name: [file] for name in ["interface_library", "main_shared_library_output"] if name in groups} | kept,
    )
