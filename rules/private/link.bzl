"""Gets from a target to a binary with relocations and its index, compiling nothing again."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "CC_TOOLCHAIN_TYPE")
load("@rules_cc//cc/common:debug_package_info.bzl", "DebugPackageInfo")
load(":contents.bzl", "ContentsInfo", "contents_aspect")
load(":memo.bzl", "precompute_link")
load(":resources.bzl", "for_linking")
load(":tool.bzl", "find_tools", "is_enabled", "run_postlink", "work_file")
load(":toolchain.bzl", "ENABLED_ATTRS", "TOOLCHAIN")

TOOLCHAINS = [TOOLCHAIN, config_common.toolchain_type(CC_TOOLCHAIN_TYPE, mandatory = False)]

# The name and toolchain of the group that rules_cc links in, so both resolve to one platform.
_LINK_GROUP = "cpp_link"
EXEC_GROUPS = {_LINK_GROUP: exec_group(toolchains = TOOLCHAINS)}

_LinkInfo = provider(
    doc = "How a target's binary was linked.",
    fields = {
        "link": "Action or None: the CppLink action.",
        "memos": "list of Files: what is known of the link's objects and libraries.",
        "package": "File or None: the .dwp file of its split debug information.",
        "placement": "dict: the target's attributes that choose where it is linked.",
        "prepared": "struct or None: the result of `prepare`, if all users of the target can share it.",
        "strip_flags": "list of strings: the flags that make the target's .stripped output.",
    },
)

def is_library_name(name):
    return name.endswith((".so", ".dylib", ".dll")) or ".so." in name

def main_file(target):
    """Returns the executable or shared library that a target stands for.

    Args:
        target: A rule or a file.

    Returns:
        A File.
    """
    info = target[DefaultInfo]
    if info.files_to_run and info.files_to_run.executable:
        return info.files_to_run.executable
    files = info.files.to_list()
    candidates = [file for file in files if is_library_name(file.basename)] or files
    if len(candidates) != 1:
        fail("{} is neither a program nor one shared library".format(target.label))
    return candidates[0]

def find_link(target):
    """Returns the action that links a target's main file, or None.

    Args:
        target: The target that an aspect is applied to.

    Returns:
        An Action or None.
    """
    files = target[DefaultInfo].files.to_list()
    for action in target.actions:
        if action.mnemonic == "CppLink" and any([output in files for output in action.outputs.to_list()]):
            return action
    return None

def _has_option(options, letter, prefix):
    return any([option == "-" + letter or option.startswith("-") and option.lstrip("-").startswith(prefix) for option in options])

def link_stripping(target):
    """Returns how to strip the optimized binary as the target's link does.

    Args:
        target: A value of an attribute that has link_aspect.

    Returns:
        A struct. `flags` are for `postlink optimize`. `needs_wrapper` says that they may not be
        enough: linkers differ on what the options mean, and only the relink finds that out.
    """
    return _stripping(target[_LinkInfo].link if _LinkInfo in target else None)

def _stripping(link):
    argv = link.argv if link else []
    options = [option for arg in argv for option in (arg.split(",") if arg.startswith("-Wl,") else [arg])]
    symbols, debug = _has_option(options, "s", "strip-a"), "-S" in options or "--strip-debug" in options or "-strip-debug" in options
    retains = any([option.lstrip("-").startswith("retain-symbols-file") for option in options])
    needs_wrapper = (
        symbols and debug or retains or _has_option(options, "x", "discard-") or "-X" in options or
        any([option.endswith("nosectionheader") for option in options]) or
        any([arg.startswith("-Wl,@") for arg in argv])
    )
    if retains or not (symbols or debug):
        flags = []
    else:
        flags = ["--strip-debug" if debug else "--strip"]
    return struct(flags = flags, needs_wrapper = needs_wrapper)

def stripped_output_flags(target):
    return target[_LinkInfo].strip_flags if _LinkInfo in target else ["-S"]

def package_of(target):
    """Returns the package of a target's split debug information.

    Args:
        target: A value of an attribute that has link_aspect.

    Returns:
        A File, or None unless the target is built with --fission and keeps its debug information.
    """
    if link_stripping(target).flags:
        return None
    if _LinkInfo in target and target[_LinkInfo].package:
        return target[_LinkInfo].package
    return target[DebugPackageInfo].dwp_file if DebugPackageInfo in target else None

def has_soname(target):
    """Returns whether a library's link gives it the name that programs will ask for."""
    link = target[_LinkInfo].link if _LinkInfo in target else None
    return link != None and any([arg == "-h" or arg.startswith("-Wl,-h,") or "-soname" in arg or "-install_name" in arg for arg in link.argv])

def _pack(ctx, dwo_files):
    """Makes a package. The target's own won't do: a cc_shared_library has none, and GNU dwp leaves out DWARF 5."""
    package = work_file(ctx, "relinked/split.dwp")
    listed = ctx.actions.args().add_all(dwo_files)
    listed.use_param_file("%s", use_always = True)
    listed.set_param_file_format("multiline")
    args = ["bazel-pack", listed, ctx.actions.args().add(package)]
    run_postlink(ctx, args, inputs = dwo_files, outputs = [package], mnemonic = "PostlinkPack", doing = "Packing the debug information of")
    return package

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
        exec_group = _LINK_GROUP,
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

def _relink(ctx, link, original, folder, run_paths):
    """Replays a link through postlink-cc. Returns the unstripped binary, and a file that says how to strip it."""
    relinked = work_file(ctx, folder + original.basename)
    how_to_strip = work_file(ctx, folder + original.basename + ".strip.json")
    replay = _replay(ctx, link, original, relinked, folder, run_paths)
    wrapper = find_tools(ctx.exec_groups[_LINK_GROUP].toolchains).postlink_cc
    arguments = [ctx.actions.args().add(how_to_strip, format = "--strip-later=%s"), replay.driver]
    _run_replay(ctx, link, replay, wrapper, arguments, [how_to_strip], "with relocations")
    return relinked, how_to_strip

def has_run_paths(target):
    """Returns whether a target is an ELF file that finds Bazel's shared libraries from its own name and place."""
    link = target[_LinkInfo].link if _LinkInfo in target else None
    is_elf = main_file(target).extension != "exe"  # A toolchain for Windows may pass run paths, to no effect.
    return link != None and is_elf and any(["$ORIGIN/" in arg and "_solib_" in arg for arg in link.argv])

def relink_plain(ctx, target, out, run_paths):
    """Links a target again as `out`, with none of our tools and no change but more run paths."""
    link = target[_LinkInfo].link
    replay = _replay(ctx, link, main_file(target), out, "plain/", run_paths)
    _run_replay(ctx, link, replay, replay.driver, [], [], "to find its libraries")

def with_symbols(ctx, link, original, folder):
    """Returns the output of a link, or of its replay in a folder if it may drop symbols."""
    stripping = _stripping(link if link.mnemonic == "CppLink" else None)
    return _relink(ctx, link, original, folder, [])[0] if stripping.needs_wrapper or "--strip" in stripping.flags else original

def _prepare(ctx, original, link, memos, folder, run_paths = []):
    binary, how_to_strip = _relink(ctx, link, original, folder, run_paths) if link else (original, None)
    index = work_file(ctx, folder + original.basename + ".index")
    run_postlink(
        ctx,
        ctx.actions.args().add("index").add("--bazel").add(binary).add("-o", index).add_all(memos, before_each = "--memo"),
        inputs = [binary] + memos,
        outputs = [index],
        mnemonic = "PostlinkIndex",
        doing = "Indexing",
    )
    return struct(original = original, binary = binary, index = index, how_to_strip = how_to_strip)

def _placement(attrs):
    """Returns what of a target's attributes reaches its link. exec_compatible_with does not."""
    return {
        "exec_group_compatible_with": {
            group: [str(getattr(value, "label", value)) for value in values]
            for group, values in getattr(attrs, "exec_group_compatible_with", {}).items()
            if group == _LINK_GROUP
        },
        "exec_properties": {
            key: value
            for key, value in getattr(attrs, "exec_properties", {}).items()
            if "." not in key or key.startswith(_LINK_GROUP + ".")
        },
    }

def prepare(ctx, target, run_paths = []):
    """Returns a target's binary with relocations, and the index of that.

    Args:
        ctx: The context of a rule that has TOOLCHAINS and EXEC_GROUPS.
        target: A value of an attribute that has link_aspect.
        run_paths: Folders to search for shared libraries before the binary's own.

    Returns:
        A struct of Files: original, binary, index, and how_to_strip, which is None without a C++ link.
    """
    original = main_file(target)
    folder = "input/{}/".format(original.basename)
    if _LinkInfo not in target:
        return _prepare(ctx, original, None, [], folder)
    info = target[_LinkInfo]
    if info.prepared and not (run_paths and info.link):
        return info.prepared

    own = _placement(ctx.attr)
    for name, wanted in info.placement.items():
        if wanted and not own[name]:
            fail("{} is linked again here, so this target needs its {} = {}".format(target.label, name, wanted))
    return _prepare(ctx, original, info.link, info.memos, folder, run_paths)

def _link_aspect_impl(target, ctx):
    link = find_link(target)
    strip_flags = ["-S"]
    for action in target.actions:
        if action.mnemonic == "CcStrip":
            strip_flags = [arg for arg in action.argv[1:] if arg != "-o" and not arg.startswith("bazel-out/")]

    # An aspect's actions don't follow the target's placement, so then the rule has to link.
    placement = _placement(ctx.rule.attr) if link else {}
    shared = is_enabled(ctx) and not any(placement.values())
    dwo_files = target[ContentsInfo].dwo

    # Tests are many and share their libraries, so memos of their own would cost more than they save.
    memos = precompute_link(ctx, link) if link and is_enabled(ctx) and not ctx.rule.kind.endswith("_test") else []
    return [_LinkInfo(
        link = link,
        memos = memos,
        package = _pack(ctx, dwo_files) if is_enabled(ctx) and link and dwo_files else None,
        placement = placement,
        prepared = _prepare(ctx, main_file(target), link, memos, "relinked/") if shared else None,
        strip_flags = strip_flags,
    )]

link_aspect = aspect(
    implementation = _link_aspect_impl,
    doc = "Relinks and indexes a binary once, however many rules use it.",
    attrs = ENABLED_ATTRS,
    requires = [contents_aspect],
    toolchains = TOOLCHAINS,
    exec_groups = EXEC_GROUPS,
)
