"""postlink_binary: the optimized stand-in for a program."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "CC_TOOLCHAIN_ATTRS", "CC_TOOLCHAIN_TYPE", "find_cc_toolchain")
load("@rules_cc//cc/common:debug_package_info.bzl", "DebugPackageInfo")
load(":args.bzl", "INHERITED_ARGS", "inherited_args")
load(":consumers.bzl", "for_consumers", "is_library")
load(":in_place.bzl", "LibrariesInfo", "NO_LIBRARIES", "in_place")
load(":link.bzl", "has_run_paths", "link_aspect", "link_stripping", "package_of", "prepare", "relink_plain", "stripped_output_flags")
load(":main_file.bzl", "main_file")
load(":memo.bzl", "precompute")
load(":options.bzl", "OPTIMIZE_ATTRS", "optimize_flags")
load(":own_runfiles.bzl", "own_runfiles", "plain_runfiles")
load(":profile.bzl", "postlink_profile", "profile_for")
load(":providers.bzl", "PostlinkInfo", "StandInInfo")
load(":replay.bzl", "EXEC_GROUPS", "TOOLCHAINS")
load(":resources.bzl", "for_stripping")
load(":runfiles.bzl", "expand", "linking_arguments", "places_of", "runfiles_of")
load(":tool.bzl", "find_tools", "is_enabled", "run_postlink", "work_file")
load(":toolchain.bzl", "ENABLED", "ENABLED_ATTRS", "TOOLCHAIN_TYPE")
load(":train.bzl", "TRAIN_ATTRS")

def _strip(ctx, binary, out, flags):
    toolchain = find_cc_toolchain(ctx, mandatory = False)
    ctx.actions.run(
        executable = toolchain.strip_executable if toolchain else "strip",
        toolchain = CC_TOOLCHAIN_TYPE if toolchain else None,
        arguments = [ctx.actions.args().add_all(flags).add("-o", out).add(binary)],
        inputs = depset([binary], transitive = [toolchain.all_files] if toolchain else []),
        outputs = [out],
        mnemonic = "PostlinkStrip",
        progress_message = "Stripping %{output}",
        resource_set = for_stripping,
        use_default_shell_env = True,
    )

def _strip_as_linked(ctx, binary, out, how):
    ctx.actions.run(
        executable = find_tools(ctx.toolchains).postlink_cc,
        toolchain = TOOLCHAIN_TYPE,
        arguments = [ctx.actions.args().add(how, format = "--strip-as=%s").add(binary).add(out)],
        inputs = [binary, how],
        outputs = [out],
        mnemonic = "PostlinkStrip",
        progress_message = "Stripping %{output}",
        resource_set = for_stripping,
        execution_requirements = {"supports-path-mapping": "1"},
    )

def _optimize(ctx, target, out, dwp, run_paths = []):
    """Writes `out`, and `dwp` unless that is None."""
    prepared = prepare(ctx, target, run_paths)
    name = prepared.original.basename
    profile = profile_for(ctx.attr.profile, name, is_main = target == ctx.attr.binary)
    report = work_file(ctx, name + ".report.json")
    stripping = link_stripping(target)
    optimized = work_file(ctx, "unstripped/" + name) if stripping.needs_wrapper else out
    if optimized != out:
        _strip_as_linked(ctx, optimized, out, prepared.how_to_strip)

    orders = precompute(ctx, [profile], name + ".orders")
    args = ctx.actions.args().add("optimize").add(prepared.binary).add("--index", prepared.index).add("--memo", orders)
    args.add("-p", profile).add("-o", optimized).add("--report", report).add("--quiet")
    if prepared.binary != prepared.original:
        # Not every linker can keep relocations beside the target's own options.
        args.add("--reorder-data-optional")
    inputs, outputs = [prepared.binary, prepared.index, profile, orders], [optimized, report]
    if dwp:
        package = package_of(target)
        args.add("--dwp", package)
        inputs.append(package)
        outputs.append(dwp if optimized == out else ctx.actions.declare_file(name + ".dwp", sibling = optimized))
        if optimized != out:
            ctx.actions.symlink(output = dwp, target_file = outputs[-1])
    run_postlink(
        ctx,
        args.add_all(stripping.flags + optimize_flags(ctx.attr)),
        inputs = inputs,
        outputs = outputs,
        mnemonic = "PostlinkOptimize",
        doing = "Optimizing",
    )
    return PostlinkInfo(binary = out, index = prepared.index, input = prepared.binary, profile = profile, report = report)

def _libraries_impl(ctx):
    if not ctx.attr.profile or not ctx.attr.shared_libraries:
        return [NO_LIBRARIES]
    files = plain_runfiles(ctx).files.to_list()
    results, packages, replaced = [], [], {}
    for target in ctx.attr.shared_libraries:
        out = work_file(ctx, "lib/" + main_file(target).basename)
        places = places_of(main_file(target), files)
        if not places:
            fail("shared_libraries: {} does not load {}; it must be in its deps, dynamic_deps or data".format(ctx.attr.binary.label, target.label))
        dwp = work_file(ctx, "lib/{}.dwp".format(out.basename)) if package_of(target) else None
        results.append(_optimize(ctx, target, out, dwp))
        packages += [dwp] if dwp else []
        replaced |= {place: out for place in places}
    optimized = {main_file(target): result.binary for target, result in zip(ctx.attr.shared_libraries, results)}
    return [LibrariesInfo(linking = linking_arguments(ctx), optimized = optimized, packages = packages, replaced = replaced, results = results)]

_OPTIMIZING_ATTRS = CC_TOOLCHAIN_ATTRS | OPTIMIZE_ATTRS | {
    "binary": attr.label(mandatory = True, allow_files = True, aspects = [link_aspect]),
    "profile": attr.label(allow_files = True),
}

# A target of its own, since in_place comes between it and the postlink_binary.
_libraries = rule(
    implementation = _libraries_impl,
    attrs = _OPTIMIZING_ATTRS | {"shared_libraries": TRAIN_ATTRS["shared_libraries"]},
    exec_groups = EXEC_GROUPS,
    fragments = ["cpp"],
    toolchains = TOOLCHAINS,
)

def _environment(ctx):
    binary = ctx.attr.binary
    inherited = binary[RunEnvironmentInfo] if RunEnvironmentInfo in binary else RunEnvironmentInfo()
    return RunEnvironmentInfo(
        environment = inherited.environment | {name: expand(ctx, "env", value, ctx.attr.data) for name, value in ctx.attr.env.items()},
        inherited_environment = inherited.inherited_environment,
    )

def _link_to_plain(ctx):
    """Declares the outputs as links to those of the binary. Returns the main one, and the runfiles."""
    binary = ctx.attr.binary
    original = main_file(binary)
    suffix = ".exe" if original.extension == "exe" else ""
    name = ctx.label.name.removesuffix(suffix) + suffix

    # Windows looks for DLLs beside the program. In the package's folder, their names may be taken.
    dlls = getattr(binary[OutputGroupInfo], "runtime_dynamic_libraries", depset()).to_list() if OutputGroupInfo in binary else []
    out = work_file(ctx, name) if dlls else ctx.actions.declare_file(name)
    ctx.actions.symlink(output = out, target_file = original, is_executable = True)
    links = [ctx.actions.declare_file(dll.basename, sibling = out) for dll in dlls]
    for link, dll in zip(links, dlls):
        ctx.actions.symlink(output = link, target_file = dll)

    debug = binary[DebugPackageInfo] if DebugPackageInfo in binary else None
    ctx.actions.symlink(output = ctx.outputs.stripped, target_file = debug and debug.stripped_file or original)
    return out, ctx.runfiles(links).merge_all([plain_runfiles(ctx), runfiles_of(ctx, ctx.attr.data)])

def _relink_plain(ctx):
    """As _link_to_plain, for a program that would not find its libraries once packaged under this target's name."""
    out = ctx.actions.declare_file(ctx.label.name)
    runfiles, run_paths = own_runfiles(ctx, out, {})
    relink_plain(ctx, ctx.attr.binary, out, run_paths)
    _strip(ctx, out, ctx.outputs.stripped, stripped_output_flags(ctx.attr.binary))
    return out, runfiles

def _postlink_binary_impl(ctx):
    binary = ctx.attr.binary
    libraries = ctx.attr.libraries[LibrariesInfo] if ctx.attr.libraries else NO_LIBRARIES
    optimizes = is_enabled(ctx) and ctx.attr.profile != None
    if optimizes:
        out = ctx.actions.declare_file(ctx.label.name)
        dwp = ctx.outputs.dwp if package_of(binary) else None
        runfiles, run_paths = own_runfiles(ctx, out, libraries.replaced)
        info = _optimize(ctx, binary, out, dwp, run_paths)
        results = [info] + libraries.results
        _strip(ctx, out, ctx.outputs.stripped, stripped_output_flags(binary))
    else:
        out, runfiles = _relink_plain(ctx) if has_run_paths(binary) and not is_library(binary) else _link_to_plain(ctx)
        info, results = PostlinkInfo(binary = out, index = None, input = None, profile = None, report = None), []
        dwp = ctx.outputs.dwp if DebugPackageInfo in binary and binary[DebugPackageInfo].dwp_file else None
        if dwp:
            ctx.actions.symlink(output = dwp, target_file = binary[DebugPackageInfo].dwp_file)
    if not dwp:
        ctx.actions.write(ctx.outputs.dwp, "")

    use = for_consumers(ctx, binary, out, optimizes)
    return use.providers + [
        DefaultInfo(executable = out, files = depset([use.file]), runfiles = runfiles.merge(use.runfiles)),
        DebugPackageInfo(target_label = ctx.label, stripped_file = ctx.outputs.stripped, unstripped_file = out, dwp_file = dwp),
        _environment(ctx),
        OutputGroupInfo(**(use.groups | {
            "dwp": ([dwp] if dwp else []) + libraries.packages,
            "index": [result.index for result in results],
            "profile": [result.profile for result in results],
            "report": [result.report for result in results],
            "shared_libraries": [result.binary for result in libraries.results],
        })),
        StandInInfo(optimized = {main_file(binary): out} | libraries.optimized if optimizes else {}),
        info,
    ]

_postlink_binary = rule(
    implementation = _postlink_binary_impl,
    attrs = ENABLED_ATTRS | _OPTIMIZING_ATTRS | {
        "data": attr.label_list(allow_files = True),
        "dwp": attr.output(),
        "env": attr.string_dict(),
        "libraries": attr.label(providers = [LibrariesInfo]),
        "stripped": attr.output(),
    },
    exec_groups = EXEC_GROUPS,
    executable = True,
    fragments = ["cpp"],
    provides = [DebugPackageInfo, PostlinkInfo],
    toolchains = TOOLCHAINS,
)

def postlink_binary(name, binary, profile = None, **kwargs):
    """Optimizes a program, and stands in for it.

    Args:
        name: The name of the target and of its output.
        binary: A cc_binary, or any other target or file that is an ELF program or shared library.
        profile: A postlink_profile or a stored profile. Without it, the binary is trained.
            In a branch of a select, None gives the plain binary.
        **kwargs: The attributes in docs/bazel-rules.md, and those that all binaries have.
    """
    kwargs = {key: value for key, value in kwargs.items() if value != None}
    training = {key: kwargs.pop(key) for key in TRAIN_ATTRS if key.startswith("train") and key in kwargs}
    private = {key: kwargs[key] for key in ["compatible_with", "target_compatible_with", "testonly"] if key in kwargs}
    private |= {"tags": [tag for tag in kwargs.get("tags", []) if tag != "manual"] + ["manual"], "visibility": ["//visibility:private"]}
    placement = ["exec_compatible_with", "exec_group_compatible_with", "exec_properties"]
    if profile != None and training:
        fail("{}: `profile` is given, so nothing is trained; move {} to that postlink_profile".format(name, " and ".join(training.keys())))
    if profile == None:
        training |= {key: kwargs[key] for key in placement + ["shared_libraries", "toolchains"] if key in kwargs}
        training["train_data"] = training.get("train_data", []) + kwargs.get("data", [])
        training["train_env"] = kwargs.get("env", {}) | training.get("train_env", {})
        postlink_profile(name = name + ".training", binary = binary, **(training | private))
        profile = name + ".training"
    if type(profile) != "select":
        # What the profile depends on, such as a trainer, need not build for other platforms.
        profile = select({ENABLED: profile, "//conditions:default": None})
    if "shared_libraries" in kwargs:
        options = {key: kwargs[key] for key in placement + OPTIMIZE_ATTRS.keys() if key in kwargs}
        _libraries(name = name + ".libraries", binary = binary, profile = profile, shared_libraries = kwargs.pop("shared_libraries"), **(options | private))
        in_place(name = name + ".in_place", libraries = name + ".libraries", owner = str(native.package_relative_label(name)), **private)
        kwargs["libraries"] = select({ENABLED: name + ".in_place", "//conditions:default": None})
    if type(kwargs.get("args")) not in ["list", "tuple"]:
        inherited_args(name = name + ".args", binary = binary, replacement = kwargs.get("args"), **private)
        kwargs |= {"args": [INHERITED_ARGS] + kwargs.get("args", []), "toolchains": kwargs.get("toolchains", []) + [name + ".args"]}
    _postlink_binary(name = name, binary = binary, profile = profile, dwp = name + ".dwp", stripped = name + ".stripped", **kwargs)
