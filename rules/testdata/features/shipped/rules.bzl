"""Rules that use a binary as packaging and symbol servers do."""

load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("@rules_cc//cc:cc_shared_library.bzl", "cc_shared_library")
load("@rules_cc//cc/common:debug_package_info.bzl", "DebugPackageInfo")

def _copy(ctx, files):
    folder = ctx.actions.declare_directory(ctx.label.name)
    ctx.actions.run_shell(
        command = "\n".join(["install -D {} {}/{}".format(file.path, folder.path, path) for path, file in files.items()]),
        inputs = files.values(),
        outputs = [folder],
    )
    return [DefaultInfo(files = depset([folder]))]

def _packed_impl(ctx):
    info = ctx.attr.binary[DefaultInfo]
    program = info.files_to_run.executable
    runfiles = {"{}.runfiles/_main/{}".format(program.basename, file.short_path): file for file in info.default_runfiles.files.to_list()}
    return _copy(ctx, runfiles | {program.basename: program})

packed = rule(_packed_impl, doc = "Copies a program and only its `runfiles.files`.", attrs = {"binary": attr.label()})

def _symbols_impl(ctx):
    info = ctx.attr.binary[DebugPackageInfo]
    return _copy(ctx, {"full": info.unstripped_file, "stripped": info.stripped_file} | ({"full.dwp": info.dwp_file} if info.dwp_file else {}))

symbols = rule(_symbols_impl, attrs = {"binary": attr.label(providers = [DebugPackageInfo])})

def part(name, next = None):
    """Declares the library libNAME.so, which needs the part with the label `next`."""
    cc_library(
        name = name + "_code",
        srcs = ["//shipped:part.c"],
        linkstatic = True,
        local_defines = ["PART=" + name, "NEXT=" + (next.partition(":")[2] if next else "sync")],
    )
    cc_shared_library(name = name, deps = [name + "_code"], dynamic_deps = [next] if next else [])
