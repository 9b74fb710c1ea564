"""postlink_link_hook: makes the ordinary link of a cc_binary optimize it.

A binary that the hook misses would ship plain, so the hook checks what it can by itself. It can't
depend on the binaries, which depend on it. It learns of them from a genquery, which only loads them.
"""

load("@rules_cc//cc:action_names.bzl", "ACTION_NAMES")
load("@rules_cc//cc:find_cc_toolchain.bzl", "CC_TOOLCHAIN_ATTRS", "CC_TOOLCHAIN_TYPE", "find_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":link_flags.bzl", "HookInfo", "LINK_FLAGS", "hooks_aspect", "hooks_in")
load(":options.bzl", "OPTIMIZE_ATTRS", "optimize_flags")
load(":profile.bzl", "profile_for")
load(":resources.bzl", "for_checking")
load(":tool.bzl", "find_tools", "is_enabled", "work_file")
load(":toolchain.bzl", "ENABLED", "ENABLED_ATTRS", "TOOLCHAIN")

# The check runs our tool and the compiler, so one platform must have both.
_GROUP = "hook"

def _executable_name(ctx, toolchain, features):
    """Returns a function that gives the file name of a cc_binary. Only a link, which never runs, tells the toolchain's pattern."""
    stem = "STEM"
    linked = cc_common.link(actions = ctx.actions, name = "{}.postlink/{}".format(ctx.label.name, stem), cc_toolchain = toolchain, feature_configuration = features)
    return lambda name: linked.executable.basename.replace(stem, name)

def _output_of(label, executable_name):
    """Spells a binary's path as outputKey in wrapper/hook.go does."""
    folder, _, name = label.name.rpartition("/")
    repository = ["external", label.workspace_name] if label.workspace_name else []
    return "/".join([part for part in repository + [label.package, folder, executable_name(name)] if part])

def _check(ctx, toolchain, features, hook, settings, binaries):
    """Returns a response file that makes the compiler driver start the hook. Its action fails if a binary would be missed."""
    options = work_file(ctx, "options")
    probe = options.path + ".postlink_probe"
    link = {"action_name": ACTION_NAMES.cpp_link_executable, "feature_configuration": features}
    variables = cc_common.create_link_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        output_file = probe,
        user_link_flags = ["@" + options.path] + ctx.fragments.cpp.linkopts,
    )

    # wrapper/hookcheck.go reads this.
    plan = work_file(ctx, "check.json")
    ctx.actions.write(plan, json.encode({
        "binaries": [str(label) for label in binaries],
        "flags": {
            str(flag): any([info.label == ctx.label for info in hooks_in(value)])
            for flag, value in zip(LINK_FLAGS, ctx.attr.link_flags)
        },
        "hook": hook.path,
        "link": [cc_common.get_tool_for_action(**link)] + cc_common.get_memory_inefficient_command_line(variables = variables, **link),
        "options": options.path,
        "probe": probe,
        "query": ctx.file.query.path if ctx.file.query else "",
    }))
    ctx.actions.run(
        executable = find_tools(ctx.exec_groups[_GROUP].toolchains).postlink_cc,
        exec_group = _GROUP,
        arguments = ["--check-hook=" + plan.path],
        inputs = depset([plan, hook, settings] + ctx.files.query, transitive = [toolchain.all_files]),
        outputs = [options],
        env = cc_common.get_environment_variables(variables = variables, **link),
        use_default_shell_env = True,
        mnemonic = "PostlinkHook",
        progress_message = "Checking that %{label} reaches its binaries",
        resource_set = for_checking,
    )
    return options

def _postlink_link_hook_impl(ctx):
    if not is_enabled(ctx):
        return [CcInfo(), HookInfo(label = ctx.label, binaries = {}, flag = "")]
    toolchain = find_cc_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain, requested_features = ctx.features, unsupported_features = ctx.disabled_features)
    executable_name = _executable_name(ctx, toolchain, features)

    binaries, profiles = {}, {}
    for target, text in ctx.attr.profiles.items():
        label = Label(text)
        if label in binaries:
            fail("profiles: {} is listed twice; merge its profiles with postlink_profile".format(label))
        binaries[label] = True
        profiles[_output_of(label, executable_name)] = profile_for(target, label.name, is_main = True)

    # wrapper/hook.go knows the hook by this name, and reads these settings.
    hook = ctx.actions.declare_file(ctx.label.name + ".postlink_hook")
    settings = ctx.actions.declare_file(hook.basename + ".json", sibling = hook)
    ctx.actions.symlink(output = hook, target_file = find_tools(ctx.exec_groups[_GROUP].toolchains).postlink_cc, is_executable = True)
    ctx.actions.write(settings, json.encode({
        "flags": optimize_flags(ctx.attr),
        "profiles": {output: profile.path for output, profile in profiles.items()},
    }))

    options = _check(ctx, toolchain, features, hook, settings, binaries)
    flag = "@" + options.path
    linker_input = cc_common.create_linker_input(
        owner = ctx.label,
        user_link_flags = [flag],
        additional_inputs = depset([hook, settings, options] + profiles.values()),
    )
    return [
        CcInfo(linking_context = cc_common.create_linking_context(linker_inputs = depset([linker_input]))),
        HookInfo(label = ctx.label, binaries = binaries, flag = flag),
    ]

_ENABLED_FLAG = str(Label("//rules:enabled"))

# The flags lead back to the hook. Turned off, it no longer depends on them, which breaks the cycle.
_turned_off = transition(implementation = lambda _settings, _attr: {_ENABLED_FLAG: False}, inputs = [], outputs = [_ENABLED_FLAG])

_postlink_link_hook = rule(
    implementation = _postlink_link_hook_impl,
    attrs = CC_TOOLCHAIN_ATTRS | ENABLED_ATTRS | OPTIMIZE_ATTRS | {
        "link_flags": attr.label_list(cfg = _turned_off, aspects = [hooks_aspect]),
        "profiles": attr.label_keyed_string_dict(allow_files = True),
        "query": attr.label(allow_single_file = True),
    },
    exec_groups = {_GROUP: exec_group(toolchains = [CC_TOOLCHAIN_TYPE, TOOLCHAIN])},
    fragments = ["cpp"],
    provides = [CcInfo],
    toolchains = [CC_TOOLCHAIN_TYPE],
)

def _quoted(label):
    return "'{}'".format(label) if "\"" in label else "\"{}\"".format(label)

def _query(name, binaries):
    """Declares a file that describes the binaries, and the libraries through which they may get the flags' values."""
    added_by_macro = str(Label("@rules_cc//:link_extra_lib"))
    native.genquery(
        name = name,
        expression = "let listed = set({}) in $listed + deps(labels(link_extra_lib, $listed) + {})".format(
            " ".join([_quoted(label) for label in binaries]),
            _quoted(added_by_macro),
        ),
        # Locations and other attributes hold absolute paths, which no two checkouts share.
        opts = ["--output=streamed_jsonproto", "--noproto:locations", "--proto:output_rule_attrs=actual,linkshared", "--consistent_labels"],
        scope = depset(binaries + [added_by_macro]).to_list(),
        tags = ["manual"],
        visibility = ["//visibility:private"],
    )
    return name

def postlink_link_hook(name, profiles, check_labels = True, visibility = ["//visibility:public"], **kwargs):
    """A value for the link_extra_libs flags that optimizes the listed binaries as they are linked.

    Args:
        name: The name of the target.
        profiles: Stored profiles, each with the label of its cc_binary. The
            binaries depend on the hook, so their profiles must not depend on them.
        check_labels: Whether to load the binaries, with all that `bazel query` takes for their dependencies.
        visibility: Every cc_binary will depend on the hook.
        **kwargs: The attributes in docs/bazel-rules.md, and those that all rules have.
    """
    profiles = {profile: str(native.package_relative_label(binary)) for profile, binary in profiles.items()}
    query = _query(name + ".binaries", profiles.values()) if check_labels and profiles else None
    _postlink_link_hook(
        name = name,
        link_flags = select({ENABLED: LINK_FLAGS, "//conditions:default": []}),
        profiles = profiles,
        query = select({ENABLED: query, "//conditions:default": None}),
        visibility = visibility,
        **kwargs
    )
