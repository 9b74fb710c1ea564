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

def places_of(original, files):
    """Returns those runfiles that are a program or library, from any configuration, or a link to it."""
    named = [file for file in files if file.basename == original.basename]

    # Another library may have the same name, and a link of its own.
    others = [file.owner for file in named if file.short_path != original.short_path and not solib_path(file)]
    return [file for file in named if file.short_path == original.short_path or solib_path(file) and file.owner not in others]

def swaps(files, rewritten):
    """Finds the places in a runfiles tree for rewritten programs and libraries.

    Args:
        files: The Files of the tree, by path.
        rewritten: Files, by the plain ones that they replace.

    Returns:
        The rewritten Files, by the paths that are to lead to them.
    """
    replaced = {place: new for plain, new in rewritten.items() for place in places_of(plain, files.values())}
    return {path: replaced[file] for path, file in files.items() if file in replaced}

def runfiles_of(ctx, targets):
    """Returns what a rule gets from having targets in its `data`."""
    return ctx.runfiles().merge_all([
        ctx.runfiles(transitive_files = target[DefaultInfo].files).merge(target[DefaultInfo].default_runfiles or ctx.runfiles())
        for target in targets
    ])

def _path_of_program(ctx, function, label, targets):
    """Returns what `function` gives for a program with several outputs, such as a sh_binary, or None for another target.

    In `args` that is its executable, but expand_location refuses it before Bazel 8.
    """
    paths = ctx.expand_location("$({}s {})".format(function, label), targets).split(" ")
    if len(paths) > 1:
        for info in [target[DefaultInfo] for target in targets]:
            program = info.files_to_run and info.files_to_run.executable
            for path in paths if program else []:
                if ("/" + path).endswith("/" + program.short_path.removeprefix("../")) and len(info.files.to_list()) == len(paths):
                    return path
    return None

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
    targets = {target.label: target for target in targets}.values()
    for function in ["rootpath", "rlocationpath"]:
        for label in [rest.partition(")")[0] for rest in text.split("$(%s " % function)[1:]]:
            path = _path_of_program(ctx, function, label, targets)
            if path:
                text = text.replace("$({} {})".format(function, label), path)
    return ctx.expand_location(text, targets)

def expand(ctx, attribute, text, targets):
    """Expands locations and Make variables."""
    return ctx.expand_make_variables(attribute, expand_locations(ctx, text, targets), {})
