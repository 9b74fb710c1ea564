"""Runs a C++ link again, with other outputs."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "CC_TOOLCHAIN_TYPE")
load(":resources.bzl", "for_linking")
load(":tool.bzl", "find_tools", "work_file")
load(":toolchain.bzl", "TOOLCHAIN")

TOOLCHAINS = [TOOLCHAIN, config_common.toolchain_type(CC_TOOLCHAIN_TYPE, mandatory = False)]

# The name and toolchain of the group that rules_cc links in, so both resolve to one platform.
LINK_GROUP = "cpp_link"
EXEC_GROUPS = {LINK_GROUP: exec_group(toolchains = TOOLCHAINS)}

def _quote(word):
    for special in ["\\", " ", "\t", "\n", "'", "\""]:
        word = word.replace(special, "\\" + special)
    return word or "''"

def _quote_path(file):
    return _quote(file.path)

def _mapped_path(file):
    return "bazel-out/cfg/" + file.path.split("/", 2)[2]

def _replay(ctx, link, original, out, folder, run_paths):
    """Makes a link write `out` for `original`, and its other outputs in a folder.

    Returns a struct: the compiler `driver`, its `args` and `outputs`, and whether their paths are `mapped`.
    """
    argv = link.argv
    written = link.outputs.to_list()
    if argv[0].endswith("/link_dynamic_library.sh"):
        # It takes yes or no, a tool, the library and its interface library, and then the real command.
        argv, written = argv[5:], [output for output in written if not argv[4].endswith("/" + output.basename)]
    mapped = not any([arg.endswith(original.path) for arg in argv])
    copies = {
        _mapped_path(output) if mapped else output.path: out if output == original else work_file(ctx, folder + output.basename)
        for output in written
    }

    args = ctx.actions.args()
    args.use_param_file("@%s", use_always = True)
    args.set_param_file_format("multiline")
    outputs = {}
    for arg in argv[1:]:
        paths = [path for path in copies if arg.endswith(path)]
        if paths:
            prefix = _quote(arg).removesuffix(_quote(paths[0])).replace("%", "%%")
            args.add_all([copies[paths[0]]], map_each = _quote_path, format_each = prefix + "%s")
            outputs[copies[paths[0]]] = True
            continue

        # The first run path wins. Bazel spells its own as -Xlinker -rpath -Xlinker DIR.
        if run_paths and (arg == "-rpath" or arg.startswith("-Wl,-rpath,")):
            for path in run_paths:
                args.add_all(["-rpath", "-Xlinker", path, "-Xlinker"] if arg == "-rpath" else ["-Wl,-rpath," + path], map_each = _quote)
            run_paths = []
        args.add(_quote(arg))

    if out not in outputs:
        fail("the command that links {} does not name it".format(original.short_path))
    return struct(driver = argv[0], args = args, outputs = copies.values(), mapped = mapped)

def _run_replay(ctx, link, replay, executable, arguments, outputs, why):
    ctx.actions.run(
        executable = executable,
        exec_group = LINK_GROUP,
        arguments = arguments + [replay.args],
        # This brings the link's inputs and whole environment. link.env lacks inherited variables.
        shadowed_action = link,
        inputs = link.inputs,
        outputs = replay.outputs + outputs,
        mnemonic = "PostlinkRelink",
        progress_message = "Relinking %{label} " + why,
        resource_set = for_linking,
        execution_requirements = {"supports-path-mapping": "1"} if replay.mapped else {},
    )

def relink(ctx, link, original, folder, run_paths):
    """Replays a link through postlink-cc.

    Args:
        ctx: The context of a rule or aspect that has EXEC_GROUPS.
        link: The Action.
        original: The File that it links.
        folder: Where to put the outputs, among the target's work files.
        run_paths: Folders to search for shared libraries before the binary's own.

    Returns:
        The unstripped binary, and a File that says how to strip it.
    """
    relinked = work_file(ctx, folder + original.basename)
    how_to_strip = work_file(ctx, folder + original.basename + ".strip.json")
    replay = _replay(ctx, link, original, relinked, folder, run_paths)
    wrapper = find_tools(ctx.exec_groups[LINK_GROUP].toolchains).postlink_cc
    arguments = [ctx.actions.args().add(how_to_strip, format = "--strip-later=%s"), replay.driver]
    _run_replay(ctx, link, replay, wrapper, arguments, [how_to_strip], "with relocations")
    return relinked, how_to_strip

def relink_as(ctx, link, original, out, run_paths):
    """Replays a link as `out`, with none of our tools and no change but more run paths."""
    replay = _replay(ctx, link, original, out, "plain/", run_paths)
    _run_replay(ctx, link, replay, replay.driver, [], [], "to find its libraries")
