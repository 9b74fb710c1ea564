"""Expands test suites, and finds out how Bazel would start each test."""

load(":args.bzl", "make_variables", "named_targets")
load(":main_file.bzl", "main_file")
load(":runfiles.bzl", "expand_locations")

# A suite that lists no tests gets those of its package in the second.
SUITE_ATTRIBUTES = ["tests", "_implicit_tests"]

# Our own tests have this tag, so that a suite can leave them out. They would often depend on themselves.
OWN_TAG = "postlink"

_TestsInfo = provider(
    doc = "The tests that a target stands for.",
    fields = {
        "is_suite": "bool: whether it is a test_suite.",
        "tests": "list of structs: see tests_in.",
    },
)

_SECONDS = {"eternal": 3600, "long": 900, "moderate": 300, "short": 60}

def short_name(label):
    """Returns a label as users write it."""
    return str(label) if label.workspace_name else str(label).lstrip("@")

def _requirements(target, attrs):
    """Returns what a test asks of the place where it runs."""
    tags = [tag for tag in attrs.tags if tag.startswith(("no-", "requires-", "block-", "cpu:", "resources:")) or tag in ["local", "exclusive", "exclusive-if-local"]]
    declared = target[testing.ExecutionInfo].requirements if testing.ExecutionInfo in target else {}
    return declared | {tag: "" for tag in tags + (["local"] if attrs.local else [])}

def _read_test(target, ctx):
    attrs = ctx.rule.attr
    named, variables = named_targets(attrs), make_variables(attrs)

    def expand(attribute, text):
        return ctx.expand_make_variables(attribute, expand_locations(ctx, text, named), variables)

    if RunEnvironmentInfo in target:
        env, inherited = target[RunEnvironmentInfo].environment, target[RunEnvironmentInfo].inherited_environment
    else:
        # Bazel's built-in rules have only the attributes.
        env, inherited = getattr(attrs, "env", {}), getattr(attrs, "env_inherit", [])
        env = {name: expand("env", value) for name, value in env.items()} if type(env) == "dict" else {}
    return struct(
        target = target,
        name = short_name(target.label),
        args = [word for arg in attrs.args for word in ctx.tokenize(expand("args", arg))],
        env = {
            "TEST_BINARY": main_file(target).short_path,
            "TEST_SIZE": attrs.size,
            "TEST_TARGET": short_name(target.label),
            "TEST_TIMEOUT": str(_SECONDS[attrs.timeout]),
        } | env,
        inherited_env = inherited,
        flaky = attrs.flaky,
        requirements = _requirements(target, attrs),
        shards = attrs.shard_count,
        tags = attrs.tags + [attrs.size],
    )

def _passes(test, filters):
    return all([
        tag[1:] not in test.tags if tag.startswith("-") else tag.removeprefix("+") in test.tags
        for tag in filters
        if tag != "manual"
    ])

def _tests_aspect_impl(target, ctx):
    if ctx.rule.kind != "test_suite":
        return [_TestsInfo(is_suite = False, tests = [_read_test(target, ctx)])] if ctx.rule.kind.endswith("_test") else []
    tests = {}
    for attribute in SUITE_ATTRIBUTES:
        for info in [member[_TestsInfo] for member in getattr(ctx.rule.attr, attribute, []) if _TestsInfo in member]:
            # As in Bazel, a suite's tags don't filter the suites in it.
            tests |= {test.name: test for test in info.tests if info.is_suite or _passes(test, ctx.rule.attr.tags)}
    return [_TestsInfo(is_suite = True, tests = tests.values())]

tests_aspect = aspect(implementation = _tests_aspect_impl, attr_aspects = SUITE_ATTRIBUTES)

def tests_in(attribute, targets):
    """Lists the tests of an attribute that has tests_aspect, each once.

    Args:
        attribute: Its name, for errors.
        targets: Its value.

    Returns:
        A list of pairs: a test, and whether the attribute names it itself. A test is a struct of its
        target, name, args, env, inherited_env, flaky, requirements, shards and tags.
    """
    tests, named = {}, {}
    for target in targets:
        if _TestsInfo not in target:
            fail("{}: {} is neither a test nor a test_suite".format(attribute, short_name(target.label)))
        info = target[_TestsInfo]
        if not info.tests:
            fail("{}: the suite {} holds no test; check its tags".format(attribute, short_name(target.label)))
        for test in info.tests:
            tests[test.name] = test
            named[test.name] = named.get(test.name) or not info.is_suite
    return [(test, named[name]) for name, test in tests.items()]
