"""postlink_test: runs tests against the optimized binary."""

load("@bazel_skylib//lib:shell.bzl", "shell")
load(":providers.bzl", "PostlinkInfo", "StandInInfo")
load(":runfiles.bzl", "runfiles_of", "runfiles_path", "swaps")
load(":runs.bzl", "describe_test", "describe_tree", "files_by_path")
load(":tests.bzl", "short_name", "tests_aspect", "tests_in")
load(":tool.bzl", "find_tools", "work_file")
load(":toolchain.bzl", "TOOLCHAIN")
load(":upkeep.bzl", "script", "test_attributes")

def _swap(ctx, files, optimized):
    """Returns the optimized files by the paths that are to lead to them."""

    # A test may have the postlink_binary itself in its `data` or `dynamic_deps`.
    by_name = {name: file for plain, file in optimized.items() for name in [plain.basename, file.basename]}
    own = {path: by_name[file.basename] for path, file in files.items() if file.owner == ctx.attr.binary.label and file.basename in by_name}
    return own | swaps(files, optimized)

def _reservation(tag):
    """Returns the resource that a tag reserves and the amount, or None and 0."""
    words = tag.removeprefix("resources:").split(":")
    return (words[0], float(words[1])) if tag.startswith(("cpu:", "resources:")) and len(words) == 2 else (None, 0)

def _enough_for_all(requirements, own_tags):
    """Settles the tests' conflicting requirements. Bazel takes one tag for a resource, and block-network would beat requires-network."""
    own = [_reservation(tag)[0] for tag in own_tags]
    largest = {_reservation(tag)[0]: tag for tag in sorted(requirements, key = lambda tag: _reservation(tag)[1])}
    dropped = ["block-network"] if "requires-network" in requirements else []
    for tag in requirements:
        resource = _reservation(tag)[0]
        if resource and (resource in own or tag != largest[resource]):
            dropped.append(tag)
    return {tag: value for tag, value in requirements.items() if tag not in dropped}

def _gate_impl(ctx):
    name, optimized = short_name(ctx.attr.binary.label), ctx.attr.binary[StandInInfo].optimized
    if not optimized:
        # Failing the analysis would also break `bazel build`.
        message = "{} has no profile in this configuration, so there is nothing optimized to test. Give this test a target_compatible_with."
        return script(ctx, "echo {}\nexit 1\n".format(shell.quote(message.format(name))), [])
    plain, binary = optimized.items()[0]

    runs, inputs, left_out, requirements, inherited_env = [], [], [], {}, []
    reaches_binary = False
    for test, is_named in tests_in("tests", ctx.attr.tests):
        runfiles = runfiles_of(ctx, [test.target])
        files = files_by_path(ctx, runfiles, test.target)
        swapped = _swap(ctx, files, optimized)
        if not swapped:
            if is_named:
                fail("tests: {} would test nothing of {}; it must have the binary in its `data`, or load one of the shared_libraries".format(test.name, name))
            left_out.append(test.name)
            continue
        places = [path for path, file in swapped.items() if file == binary]
        reaches_binary = reaches_binary or bool(places)
        files |= swapped
        tree = describe_tree(ctx, files, swapped, runfiles, test.target, lambda file: file.short_path)
        runs += [tree | run | {"binary": (places + [runfiles_path(ctx, plain)])[0]} for run in describe_test(test)]
        inputs += files.values()
        requirements |= test.requirements
        inherited_env += test.inherited_env
    if not reaches_binary:
        fail("tests: none can reach {}; one must have {} in its `data`".format(name, short_name(plain.owner)))

    # internal/bazel reads this.
    plan = work_file(ctx, "plan.json")
    ctx.actions.write(plan, json.encode({"left_out": left_out, "optimized": [file.short_path for file in optimized.values()], "runs": runs}))
    tool = find_tools(ctx.toolchains).postlink
    command = "exec {} bazel-test {} \"$@\"\n".format(shell.quote("./" + tool.short_path), shell.quote(plan.short_path))
    return script(ctx, command, [tool, plan] + inputs) + [
        RunEnvironmentInfo(inherited_environment = inherited_env),
        testing.ExecutionInfo(_enough_for_all(requirements, ctx.attr.tags)),
    ]

_postlink_test = rule(
    implementation = _gate_impl,
    attrs = {
        "binary": attr.label(mandatory = True, providers = [PostlinkInfo]),
        "tests": attr.label_list(mandatory = True, allow_empty = False, aspects = [tests_aspect]),
    },
    test = True,
    toolchains = [TOOLCHAIN],
)

def postlink_test(name, binary, tests, **kwargs):
    """Runs tests with the optimized binary and libraries in the places of the plain ones.

    Args:
        name: The name of the test.
        binary: A postlink_binary.
        tests: Tests and test suites.
        **kwargs: The attributes that all tests have.
    """
    _postlink_test(name = name, binary = binary, tests = tests, **test_attributes("large", kwargs))
