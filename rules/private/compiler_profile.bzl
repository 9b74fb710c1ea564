"""postlink_compiler_profile: hands a profile to the compiler or the linker.

The build that reads the profile can't be the one that it is made from. So the export runs in a configuration of
its own, in which that format's profiles are empty:

    cc_toolchain or go_binary -> NAME | NAME.export -> NAME.training -> binary -> NAME, which is empty
            the build's configuration | the training configuration
"""

load("@rules_cc//cc:defs.bzl", "fdo_profile")
load("@rules_cc//cc:find_cc_toolchain.bzl", "CC_TOOLCHAIN_ATTRS", "find_cc_toolchain")
load(":link.bzl", "link_aspect", "package_of", "prepare")
load(":profile.bzl", "postlink_profile", "profile_for")
load(":replay.bzl", "EXEC_GROUPS", "TOOLCHAINS")
load(":tool.bzl", "run_postlink")
load(":train.bzl", "TRAIN_ATTRS")

_EXTENSIONS = {"llvm": ".afdo", "pprof": ".pprof", "symbol-order": ".order"}

_TRAINING = {format: str(Label("//rules/private:training_for_" + format)) for format in _EXTENSIONS}
_COPT = "//command_line_option:copt"
_FDO = "//command_line_option:fdo_profile"
_SETTINGS = [_COPT, _FDO] + _TRAINING.values()

def _training_impl(settings, attrs):
    changed = {_TRAINING[attrs.format]: True}
    if attrs.format == "llvm":
        # Without a profile, clang would warn that this flag is unused.
        kept = [flag for flag in settings[_COPT] if flag != "-fsample-profile-use-profi"]
        changed |= {_COPT: kept + ["-gline-tables-only", "-fdebug-info-for-profiling"], _FDO: None}
    return settings | changed

_training = transition(implementation = _training_impl, inputs = _SETTINGS, outputs = _SETTINGS)

def _export_impl(ctx):
    toolchain = find_cc_toolchain(ctx, mandatory = False)
    if ctx.attr.format == "llvm" and toolchain and toolchain.compiler == "gcc":
        fail("GCC can't read the format llvm; build with clang, or for a go_binary set format = \"pprof\"")
    prepared = prepare(ctx, ctx.attr.binary)
    profile = profile_for(ctx.attr.profile, prepared.original.basename, is_main = True)
    out = ctx.actions.declare_file(ctx.label.name + _EXTENSIONS[ctx.attr.format])
    args = ctx.actions.args().add("profile").add(prepared.binary).add("--index", prepared.index).add(profile)
    inputs = [prepared.binary, prepared.index, profile]
    package = package_of(ctx.attr.binary)
    if package:
        args.add("--dwp", package)
        inputs.append(package)
    run_postlink(
        ctx,
        args.add("--format", ctx.attr.format).add("-o", out).add("--quiet"),
        inputs = inputs,
        outputs = [out],
        mnemonic = "PostlinkExport",
        doing = "Exporting the profile",
    )
    return [DefaultInfo(files = depset([out]))]

_export = rule(
    implementation = _export_impl,
    attrs = CC_TOOLCHAIN_ATTRS | {
        "binary": attr.label(mandatory = True, allow_files = True, aspects = [link_aspect]),
        "format": attr.string(),
        "profile": attr.label(mandatory = True, allow_files = True),
    },
    exec_groups = EXEC_GROUPS,
    toolchains = TOOLCHAINS,
)

def _handed_impl(ctx):
    out = ctx.outputs.out
    if ctx.files.exported:
        ctx.actions.symlink(output = out, target_file = ctx.files.exported[0])
    else:
        # clang refuses an empty file.
        ctx.actions.write(out, "no_function:0:0\n" if ctx.attr.format == "llvm" else "")

    # Given no file, rules_go compiles as it does without pgoprofile.
    return [DefaultInfo(files = depset([out] if ctx.files.exported or ctx.attr.format != "pprof" else []))]

# It has no toolchain, since the C++ toolchain depends on it.
_handed = rule(
    implementation = _handed_impl,
    attrs = {
        "exported": attr.label(cfg = _training),
        "format": attr.string(),
        "out": attr.output(),
    },
)

def postlink_compiler_profile(name, binary, profile = None, format = "llvm", **kwargs):
    """A profile of a program, for the compiler or the linker that builds it.

    Args:
        name: The label for --fdo_profile, for a go_binary's pgoprofile, or for a link's input.
        binary: The program or shared library. It is built without any such profile here.
        profile: A postlink_profile or a stored profile. Without it, the binary is trained.
        format: "llvm" for clang, "pprof" for Go, or "symbol-order" for lld.
        **kwargs: The attributes in docs/bazel-rules.md, and those that all rules have.
    """
    if format not in _EXTENSIONS:
        fail("{}: format must be one of {}, not {}".format(name, _EXTENSIONS.keys(), repr(format)))
    kwargs = {key: value for key, value in kwargs.items() if value != None}
    training = {key: kwargs.pop(key) for key in TRAIN_ATTRS if key.startswith("train") and key in kwargs}
    placement = {key: kwargs.pop(key) for key in ["exec_compatible_with", "exec_group_compatible_with", "exec_properties"] if key in kwargs}
    private = {key: kwargs[key] for key in ["compatible_with", "target_compatible_with", "testonly"] if key in kwargs}
    private |= {"tags": [tag for tag in kwargs.get("tags", []) if tag != "manual"] + ["manual"], "visibility": ["//visibility:private"]}
    if profile != None and training:
        fail("{}: `profile` is given, so nothing is trained; move {} to that postlink_profile".format(name, " and ".join(training.keys())))
    if profile == None:
        profile = name + ".training"
        postlink_profile(name = profile, binary = binary, toolchains = kwargs.pop("toolchains", []), **(training | placement | private))
    _export(name = name + ".export", binary = binary, format = format, profile = profile, **(placement | private))

    # The training build may name this target too, as rules_go's pgoprofile stays in the configuration. It then gets no profile.
    exported = select({Label("//rules/private:exports_" + format): name + ".export", "//conditions:default": None})
    out = name + _EXTENSIONS[format]
    if format == "llvm":
        _handed(name = name + ".file", exported = exported, format = format, out = out, **(kwargs | {"tags": private["tags"]}))
        fdo_profile(name = name, profile = out, **kwargs)
    else:
        _handed(name = name, exported = exported, format = format, out = out, **kwargs)
