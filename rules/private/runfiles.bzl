"""Where files lie at run time."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")

def runfiles_path(ctx, file):
    """Returns a file's path from the root of a runfiles tree."""
    if file.short_path.startswith("../"):
        return file.short_path.removeprefix("../")
    return ctx.workspace_name + "/" + file.short_path

def solib_path(file):
    """For one of the links through which Bazel's binaries load libraries, its path from _solib_ on; else None."""
    _, marker, rest = ("/" + file.short_path).partition("/_solib_")
    return "_solib_" + rest if marker else None

def linking_arguments(ctx):
    """Returns what cc_common.create_library_to_link needs to know of the C++ toolchain, if there is one."""
    toolchain = find_cc_toolchain(ctx, mandatory = False)
    return {"cc_toolchain": toolchain, "feature_configuration": cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)} if toolchain else {}

def replacement_of(file, replacements):
    """Looks up a runfile, or the library that it links to, in a dict keyed by File.

    Args:
        file: The runfile.
        replacements: The files to use instead of their keys.

    Returns:
        A File, or None.
    """
    for original, replacement in replacements.items():
        if file == original or (solib_path(file) and file.basename == original.basename):
            return replacement
    return None

def places_of(original, files):
    """Returns those runfiles that are a program or library, or a link to it."""
    named = [file for file in files if file.basename == original.basename]

    # Another library may have the same name, and a link of its own.
    others = [file.owner for file in named if file != original and not solib_path(file)]
    return [file for file in named if file == original or solib_path(file) and file.owner not in others]

def runfiles_of(ctx, targets):
    """Returns what a rule gets from having targets in its `data`."""
    return ctx.runfiles().merge_all([
        ctx.runfiles(transitive_files = target[DefaultInfo].files).merge(target[DefaultInfo].default_runfiles or ctx.runfiles())
        for target in targets
    ])

def expand_locations(ctx, text, targets):
    """Expands locations for a program that runs in its runfiles tree, as in the `args` of a binary.

    Args:
        ctx: The context of a rule or aspect.
        text: What to expand.
        targets: The targets that it may name.

    Returns:
        The text with every location expanded.
    """
    for function in ["location", "execpath"]:
        text = text.replace("$(%s " % function, "$(rootpath ").replace("$(%ss " % function, "$(rootpaths ")
    return ctx.expand_location(text, {target.label: target for target in targets}.values())

def expand(ctx, attribute, text, targets):
    """Expands locations and Make variables."""
    return ctx.expand_make_variables(attribute, expand_locations(ctx, text, targets), {})
