"""postlink_binary: the optimized stand-in for a program."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "CC_TOOLCHAIN_ATTRS", "CC_TOOLCHAIN_TYPE", "find_cc_toolchain")
load("@rules_cc//cc/common:debug_package_info.bzl", "DebugPackageInfo")
load(":args.bzl", "INHERITED_ARGS", "inherited_args")
load(":link.bzl", "EXEC_GROUPS", "TOOLCHAINS", "link_aspect", "link_stripping", "main_file", "prepare", "stripped_output_flags")
load(":options.bzl", "OPTIMIZE_ATTRS", "optimize_flags")
load(":profile.bzl", "postlink_profile", "profile_for")
load(":providers.bzl", "PostlinkInfo", "StandInInfo")
load(":resources.bzl", "for_stripping")
load(":runfiles.bzl", "expand", "replacement_of", "runfiles_of", "runfiles_path", "solib_path")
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

def _package_of(target):
    """Returns the .dwp file of a target that is built with --fission and keeps its debug information, or None."""
    return target[DebugPackageInfo].dwp_file if DebugPackageInfo in target and not link_stripping(target).flags else None

def _optimize(ctx, target, out, run_paths = []):
    prepared = prepare(ctx, target, run_paths)
    name = prepared.original.basename
    profile = profile_for(ctx.attr.profile, name, is_main = target == ctx.attr.binary)
    report = work_file(ctx, name + ".report.json")
    stripping = link_stripping(target)
    optimized = work_file(ctx, "unstripped/" + name) if stripping.needs_wrapper else out
    if optimized != out:
        _strip_as_linked(ctx, optimized, out, prepared.how_to_strip)

    args = ctx.actions.args().add("optimize").add(prepared.binary).add("--index", prepared.index)
    args.add("-p", profile).add("-o", optimized).add("--report", report).add("--quiet")
    if prepared.binary != prepared.original:
        # Not every linker can keep relocations beside the target's own options.
        args.add("--reorder-data-optional")
    inputs, outputs = [prepared.binary, prepared.index, profile], [optimized, report]
    package = _package_of(target)
    if package:
        args.add("--dwp", package)
        inputs.append(package)
        dwp = ctx.outputs.dwp if target == ctx.attr.binary else ctx.actions.declare_file(out.basename + ".dwp", sibling = out)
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

def _library_folder(ctx, out, runfiles, optimized):
    """Gives the output links of its own to the shared libraries that the binary loads.

    The binary's run paths lead to the plain libraries, and hold only under its own name and in its
    own package. The links keep Bazel's layout, by which libraries find each other.
    """
    links, folders = [], {}
    for file in runfiles.files.to_list():
        if solib_path(file):
            link = work_file(ctx, solib_path(file))
            ctx.actions.symlink(output = link, target_file = replacement_of(file, optimized) or file)
            links.append(link)
            folders[out.basename + link.dirname.removeprefix(out.path)] = True
            folders["{}.runfiles/{}".format(out.basename, runfiles_path(ctx, link).rpartition("/")[0])] = True
    return links, ["$ORIGIN/" + folder for folder in folders]

def _optimize_all(ctx, out, runfiles):
    """Returns the PostlinkInfo of the binary and of each library, and the runfiles that hold the latter."""
    original = main_file(ctx.attr.binary)
    files = runfiles.files.to_list()
    libraries = {}
    for target in ctx.attr.shared_libraries:
        library = main_file(target)
        if not any([replacement_of(file, {library: library}) for file in files]):
            fail("shared_libraries: {} does not load {}; it must be in its deps, dynamic_deps or data".format(ctx.attr.binary.label, target.label))
        libraries[library] = _optimize(ctx, target, work_file(ctx, "lib/" + library.basename))
    optimized = {library: info.binary for library, info in libraries.items()}
    links, run_paths = _library_folder(ctx, out, runfiles, optimized)

    replaced = {file: replacement_of(file, optimized) for file in files}
    return [_optimize(ctx, ctx.attr.binary, out, run_paths)] + libraries.values(), ctx.runfiles(
        files = [file for file in files if file != original and not replaced[file]] + links,
        symlinks = runfiles.symlinks,
        root_symlinks = runfiles.root_symlinks,
    ).merge(ctx.runfiles(root_symlinks = {runfiles_path(ctx, file): new for file, new in replaced.items() if new}))

def _environment(ctx):
    binary = ctx.attr.binary
    inherited = binary[RunEnvironmentInfo] if RunEnvironmentInfo in binary else RunEnvironmentInfo()
    return RunEnvironmentInfo(
        environment = inherited.environment | {name: expand(ctx, "env", value, ctx.attr.data) for name, value in ctx.attr.env.items()},
        inherited_environment = inherited.inherited_environment,
    )

def _link_to_plain(ctx):
    """Declares the outputs as links to those of the binary. Returns the main one."""
    binary = ctx.attr.binary
    original = main_file(binary)
    suffix = ".exe" if original.extension == "exe" else ""
    out = ctx.actions.declare_file(ctx.label.name.removesuffix(suffix) + suffix)
    ctx.actions.symlink(output = out, target_file = original, is_executable = True)
    debug = binary[DebugPackageInfo] if DebugPackageInfo in binary else None
    ctx.actions.symlink(output = ctx.outputs.stripped, target_file = debug and debug.stripped_file or original)
    if debug and debug.dwp_file:
        ctx.actions.symlink(output = ctx.outputs.dwp, target_file = debug.dwp_file)
    else:
        ctx.actions.write(ctx.outputs.dwp, "")
    return out

def _postlink_binary_impl(ctx):
    runfiles = ctx.runfiles().merge(ctx.attr.binary[DefaultInfo].default_runfiles or ctx.runfiles())
    if is_enabled(ctx) and ctx.attr.profile:
        out = ctx.actions.declare_file(ctx.label.name)
        results, runfiles = _optimize_all(ctx, out, runfiles)
        if not _package_of(ctx.attr.binary):
            ctx.actions.write(ctx.outputs.dwp, "")
        _strip(ctx, out, ctx.outputs.stripped, stripped_output_flags(ctx.attr.binary))
    else:
        out, results = _link_to_plain(ctx), []
    return [
        DefaultInfo(executable = out, files = depset([out]), runfiles = runfiles.merge(runfiles_of(ctx, ctx.attr.data))),
        _environment(ctx),
        OutputGroupInfo(
            index = [info.index for info in results],
            profile = [info.profile for info in results],
            report = [info.report for info in results],
            shared_libraries = [info.binary for info in results[1:]],
        ),
        StandInInfo(optimized = {main_file(target): info.binary for target, info in zip([ctx.attr.binary] + ctx.attr.shared_libraries, results)}),
        results[0] if results else PostlinkInfo(binary = out, index = None, input = None, profile = None, report = None),
    ]

_postlink_binary = rule(
    implementation = _postlink_binary_impl,
    attrs = CC_TOOLCHAIN_ATTRS | ENABLED_ATTRS | OPTIMIZE_ATTRS | {
        "binary": attr.label(mandatory = True, allow_files = True, aspects = [link_aspect]),
        "data": attr.label_list(allow_files = True),
        "dwp": attr.output(),
        "env": attr.string_dict(),
        "profile": attr.label(allow_files = True),
        "shared_libraries": TRAIN_ATTRS["shared_libraries"],
        "stripped": attr.output(),
    },
    exec_groups = EXEC_GROUPS,
    executable = True,
    provides = [PostlinkInfo],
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
    if profile != None and training:
        fail("{}: `profile` is given, so nothing is trained; move {} to that postlink_profile".format(name, " and ".join(training.keys())))
    if profile == None:
        shared = ["exec_compatible_with", "exec_group_compatible_with", "exec_properties", "shared_libraries", "toolchains"]
        training |= {key: kwargs[key] for key in shared if key in kwargs}
        training["train_data"] = training.get("train_data", []) + kwargs.get("data", [])
        training["train_env"] = kwargs.get("env", {}) | training.get("train_env", {})
        postlink_profile(name = name + ".training", binary = binary, **(training | private))
        profile = name + ".training"
    if type(profile) != "select":
        # What the profile depends on, such as a trainer, need not build for other platforms.
        profile = select({ENABLED: profile, "//conditions:default": None})
    if type(kwargs.get("args")) not in ["list", "tuple"]:
        inherited_args(name = name + ".args", binary = binary, replacement = kwargs.get("args"), **private)
        kwargs |= {"args": [INHERITED_ARGS] + kwargs.get("args", []), "toolchains": kwargs.get("toolchains", []) + [name + ".args"]}
    _postlink_binary(name = name, binary = binary, profile = profile, dwp = name + ".dwp", stripped = name + ".stripped", **kwargs)
