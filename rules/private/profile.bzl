"""postlink_profile: trains, imports and merges profiles."""

load(":link.bzl", "link_aspect", "package_of", "prepare")
load(":main_file.bzl", "is_library_name")
load(":providers.bzl", "PostlinkProfileInfo")
load(":replay.bzl", "EXEC_GROUPS", "TOOLCHAINS")
load(":test_code.bzl", "training_tests")
load(":tool.bzl", "is_enabled", "run_postlink", "work_file")
load(":toolchain.bzl", "ENABLED", "ENABLED_ATTRS")
load(":train.bzl", "TRAIN_ATTRS", "TRAIN_DEFAULTS", "sum_runs", "train")

# The key of the program's profile, beside those of libraries.
_PROGRAM = ""

def _key(binary_name):
    return binary_name if is_library_name(binary_name) else _PROGRAM

def _stored_key(file):
    """libz.so.1.profile belongs to libz.so.1, as `postlink train --in-place` names it."""
    return _key(file.basename.removesuffix("." + file.extension))

def profiles_of(target):
    """Lists a target's profiles.

    Args:
        target: A postlink_profile or a file.

    Returns:
        A dict of Files by library name, with "" for the program.
    """
    if PostlinkProfileInfo in target:
        info = target[PostlinkProfileInfo]
        return ({_PROGRAM: info.profile} if info.profile else {}) | info.libraries
    files = target[DefaultInfo].files.to_list()
    profiles = {_stored_key(file): file for file in files}
    if len(profiles) != len(files):
        fail("{} holds several profiles of one binary; merge them with postlink_profile".format(target.label))
    return profiles

def profile_for(target, binary_name, *, is_main):
    """Picks a binary's profile.

    Args:
        target: A postlink_profile or a file.
        binary_name: The file name of the program or library.
        is_main: Whether a profile that is not named after a library is meant for it.

    Returns:
        A File.
    """
    profiles = profiles_of(target)
    profile = profiles.get(_key(binary_name)) or (is_main and profiles.get(_PROGRAM))
    if not profile:
        fail("{0} has no profile for {1}; train it through shared_libraries, or store one named {1}.profile".format(target.label, binary_name))
    return profile

def _compile(ctx, out, prepared, inputs):
    """Runs `postlink profile` on (weight, File) pairs, with the prepared `recorded_on` or None."""
    args = ctx.actions.args().add("profile")
    files = [file for _, file in inputs]
    if prepared:
        args.add(prepared.binary).add("--index", prepared.index)
        files += [prepared.binary, prepared.index]

        # Counts of source lines find their code through the debug information.
        package = package_of(ctx.attr.recorded_on)
        if package:
            args.add("--dwp", package)
            files.append(package)
    for weight, file in inputs:
        spelling = "%s" if weight == 1 else "--weight={}:%s".format(weight)
        args.add_all([file], format_each = spelling, expand_directories = False)
    run_postlink(
        ctx,
        args.add("-o", out).add("--quiet"),
        inputs = files,
        outputs = [out],
        mnemonic = "PostlinkProfile",
        doing = "Writing the profile",
    )
    return out

def _weight(text):
    if not text.isdigit() or int(text) < 1:
        fail("weights: \"{}\" is not a whole number from 1 up".format(text))
    return int(text)

def _check_attributes(attrs):
    if not attrs.binary:
        for name in TRAIN_ATTRS:
            if getattr(attrs, name) and getattr(attrs, name) != TRAIN_DEFAULTS.get(name):
                fail("{} is for training, which needs `binary`".format(name))
        if not attrs.srcs and not attrs.weights:
            fail("give `binary` to train, or `srcs` or `weights` for profiles that exist")
    if attrs.recorded_on and not attrs.srcs and not attrs.weights:
        fail("recorded_on names the binary that stored profiles come from; to train, use `binary`")

def _postlink_profile_impl(ctx):
    _check_attributes(ctx.attr)
    if not is_enabled(ctx):
        return [PostlinkProfileInfo(profile = None, libraries = {})]

    # Each job makes a part of a profile: a function, the binary that its inputs come from, and those.
    jobs = {}
    binaries = []
    if ctx.attr.binary:
        folders, binaries = train(ctx)
        for prepared in binaries:
            jobs[_key(prepared.original.basename)] = [(sum_runs, prepared, folders)]

    recorded_on = prepare(ctx, ctx.attr.recorded_on) if ctx.attr.recorded_on else None
    stored, compiled = {}, {}
    for target, weight in ({src: "1" for src in ctx.attr.srcs} | ctx.attr.weights).items():
        if PostlinkProfileInfo in target:
            for key, file in profiles_of(target).items():
                compiled.setdefault(key, []).append((_weight(weight), file))
            continue
        for file in target[DefaultInfo].files.to_list():
            key = _stored_key(file) or (_key(recorded_on.original.basename) if recorded_on else _PROGRAM)
            stored.setdefault(key, []).append((_weight(weight), file))
    for key, inputs in stored.items():
        is_its_binary = recorded_on and key == _key(recorded_on.original.basename)
        jobs.setdefault(key, []).append((_compile, recorded_on if is_its_binary else None, inputs))
    for key, inputs in compiled.items():
        jobs.setdefault(key, []).append((_compile, None, inputs))

    profiles = {}
    for key, parts in jobs.items():
        out = work_file(ctx, key + ".profile") if key else ctx.actions.declare_file(ctx.label.name + ".profile")
        if len(parts) > 1:
            parts = [(_compile, None, [
                (1, make(ctx, work_file(ctx, "part{}/{}".format(i, out.basename)), prepared, inputs))
                for i, (make, prepared, inputs) in enumerate(parts)
            ])]
        make, prepared, inputs = parts[0]
        profiles[key] = make(ctx, out, prepared, inputs)

    files = depset(profiles.values())
    return [
        DefaultInfo(files = files),
        OutputGroupInfo(profile = files, index = [prepared.index for prepared in binaries]),
        PostlinkProfileInfo(profile = profiles.pop(_PROGRAM, None), libraries = profiles),
    ]

_postlink_profile = rule(
    implementation = _postlink_profile_impl,
    attrs = ENABLED_ATTRS | TRAIN_ATTRS | {
        "recorded_on": attr.label(doc = "The binary that the stored files were recorded on.", allow_files = True, aspects = [link_aspect]),
        "srcs": attr.label_list(doc = "Stored profiles in any format that postlink reads, and other postlink_profiles.", allow_files = True),
        "weights": attr.label_keyed_string_dict(doc = "Like srcs, each with a whole number that multiplies its counts.", allow_files = True),
    },
    exec_groups = EXEC_GROUPS,
    provides = [PostlinkProfileInfo],
    toolchains = TOOLCHAINS,
)

def postlink_profile(name, train_tests = None, **kwargs):
    """A profile: from training `binary`, from stored files, from other profiles, or the sum of these.

    Args:
        name: The name of the target.
        train_tests: Tests and test suites to train on.
        **kwargs: The attributes in docs/bazel-rules.md, and those that all rules have.
    """
    if train_tests:
        training_tests(
            name = name + ".tests",
            out = name + ".tests.txt",
            compatible_with = kwargs.get("compatible_with"),
            tags = ["manual"],
            testonly = True,
            tests = train_tests,
            visibility = ["//visibility:private"],
        )
        kwargs["train_tests"] = select({ENABLED: name + ".tests.txt", "//conditions:default": None})
    _postlink_profile(name = name, **kwargs)
