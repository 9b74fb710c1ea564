"""The tests of `train_tests`, with instrumented copies of the programs and libraries that they are made of."""

load(":link.bzl", "with_symbols")
load(":main_file.bzl", "is_library_name")
load(":replay.bzl", "EXEC_GROUPS", "TOOLCHAINS")
load(":tests.bzl", "SUITE_ATTRIBUTES", "tests_aspect", "tests_in")
load(":tool.bzl", "is_enabled", "run_postlink", "work_file")
load(":toolchain.bzl", "ENABLED_ATTRS")

# The mnemonics of the links whose outputs can share code with a binary that is linked the same way.
LINKS = ["CppLink", "GoLink"]

_FOLLOWED = SUITE_ATTRIBUTES + ["data", "deps", "dynamic_deps", "implementation_deps", "srcs"]

_CodeInfo = provider(
    doc = "The binaries below a target that a test may run. Only those that one has in its runfiles are ever instrumented.",
    fields = {"binaries": "depset of tuples: a runfile, its instrumented copy, and the mnemonic of its link."},
)

TrainingTestsInfo = provider(
    doc = "The value of `train_tests`.",
    fields = {
        "binaries": "As in _CodeInfo.",
        "tests": "The result of tests_in.",
    },
)

def _instrument(ctx, link, original):
    # The counters are named after the input. internal/bazel tells by that whose they are.
    named = work_file(ctx, "tested/postlink-tested." + original.basename)
    ctx.actions.symlink(output = named, target_file = with_symbols(ctx, link, original, "tested/relinked/"))
    out = work_file(ctx, "tested/instrumented/" + original.basename)
    run_postlink(
        ctx,
        ctx.actions.args().add("bazel-instrument").add(named).add(out).add("--quiet"),
        inputs = [named],
        outputs = [out],
        mnemonic = "PostlinkInstrument",
        doing = "Instrumenting",
    )
    return out

def _own_binaries(target, ctx):
    binaries = []
    for link in [action for action in target.actions if action.mnemonic in LINKS]:
        original = link.outputs.to_list()[0]
        is_for_tests = ctx.rule.attr.testonly or ctx.rule.kind.endswith("_test")
        if not (is_library_name(original.basename) or is_for_tests and original == target[DefaultInfo].files_to_run.executable):
            continue
        instrumented = _instrument(ctx, link, original)
        runfiles = [original] + [
            action.outputs.to_list()[0]
            for action in target.actions
            if action.mnemonic == "SolibSymlink" and original in action.inputs.to_list()
        ]
        binaries += [(file, instrumented, link.mnemonic) for file in runfiles]
    return binaries

def _code_aspect_impl(target, ctx):
    below = []
    for name in _FOLLOWED:
        value = getattr(ctx.rule.attr, name, None)
        if type(value) == "list":
            below += [dep[_CodeInfo].binaries for dep in value if type(dep) == "Target" and _CodeInfo in dep]
    return [_CodeInfo(binaries = depset(_own_binaries(target, ctx) if is_enabled(ctx) else [], transitive = below))]

_code_aspect = aspect(
    implementation = _code_aspect_impl,
    doc = "Instruments a library once, however many tests load it.",
    attr_aspects = _FOLLOWED,
    attrs = ENABLED_ATTRS,
    exec_groups = EXEC_GROUPS,
    toolchains = TOOLCHAINS,
)

_SUFFIX = "//command_line_option:platform_suffix"

def _own_folder_impl(settings, _attrs):
    suffix = (settings[_SUFFIX] or "").removesuffix("training").removesuffix("-")
    return {_SUFFIX: suffix + "-training" if suffix else "training"}

# Below a rule that is no test, Bazel configures a test a second time, without the test options but with the same
# output folder. A cc_test's two sets of actions then conflict in `bazel test //...`. Of all the ways to another
# folder, this option changes no command, and does not reach the build's tools.
_own_folder = transition(implementation = _own_folder_impl, inputs = [_SUFFIX], outputs = [_SUFFIX])

def _training_tests_impl(ctx):
    tests = tests_in("train_tests", ctx.attr.tests)
    ctx.actions.write(ctx.outputs.out, "".join([test.name + "\n" for test, _ in tests]))
    return [TrainingTestsInfo(binaries = depset(transitive = [target[_CodeInfo].binaries for target in ctx.attr.tests]), tests = tests)]

# A release is not testonly, and takes nothing from tests but counts. So this testonly rule depends on them
# for it, and is reached through its output file, which anything may depend on.
training_tests = rule(
    implementation = _training_tests_impl,
    attrs = {
        "out": attr.output(doc = "Lists the tests."),
        "tests": attr.label_list(aspects = [tests_aspect, _code_aspect], cfg = _own_folder),
    },
)

_ListedInfo = provider(doc = "Carries TrainingTestsInfo past the output file.", fields = ["info"])

def _listed_aspect_impl(target, _ctx):
    return [_ListedInfo(info = target[TrainingTestsInfo])]

listed_aspect = aspect(implementation = _listed_aspect_impl, apply_to_generating_rules = True)

def listed_tests(file):
    """Returns the TrainingTestsInfo behind an attribute that has listed_aspect."""
    return file[_ListedInfo].info
