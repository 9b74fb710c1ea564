"""Gets from a target to a binary with relocations and its index, compiling nothing again."""

load("@rules_cc//cc/common:debug_package_info.bzl", "DebugPackageInfo")
load(":contents.bzl", "ContentsInfo", "contents_aspect")
load(":main_file.bzl", "main_file")
load(":memo.bzl", "precompute_link")
load(":replay.bzl", "EXEC_GROUPS", "LINK_GROUP", "TOOLCHAINS", "relink", "relink_as")
load(":tool.bzl", "is_enabled", "run_postlink", "work_file")
load(":toolchain.bzl", "ENABLED_ATTRS")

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

def has_run_paths(target):
    """Returns whether a target is an ELF file that finds Bazel's shared libraries from its own name and place."""
    link = target[_LinkInfo].link if _LinkInfo in target else None
    is_elf = main_file(target).extension != "exe"  # A toolchain for Windows may pass run paths, to no effect.
    return link != None and is_elf and any(["$ORIGIN/" in arg and "_solib_" in arg for arg in link.argv])

def relink_plain(ctx, target, out, run_paths):
    """Links a value of an attribute that has link_aspect again as `out`, with more run paths."""
    relink_as(ctx, target[_LinkInfo].link, main_file(target), out, run_paths)

def with_symbols(ctx, link, original, folder):
    """Returns the output of a link, or of its replay in a folder if it may drop symbols."""
    stripping = _stripping(link if link.mnemonic == "CppLink" else None)
    return relink(ctx, link, original, folder, [])[0] if stripping.needs_wrapper or "--strip" in stripping.flags else original

def _prepare(ctx, original, link, memos, folder, run_paths = []):
    binary, how_to_strip = relink(ctx, link, original, folder, run_paths) if link else (original, None)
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
            if group == LINK_GROUP
        },
        "exec_properties": {
            key: value
            for key, value in getattr(attrs, "exec_properties", {}).items()
            if "." not in key or key.startswith(LINK_GROUP + ".")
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
