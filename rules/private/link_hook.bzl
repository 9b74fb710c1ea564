"""postlink_link_hook: makes the ordinary link of a cc_binary optimize it."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "CC_TOOLCHAIN_ATTRS", "find_cc_toolchain", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":options.bzl", "OPTIMIZE_ATTRS", "optimize_flags")
load(":profile.bzl", "profile_for")
load(":tool.bzl", "find_tools", "is_enabled")
load(":toolchain.bzl", "ENABLED_ATTRS", "TOOLCHAIN")

HookInfo = provider(
    doc = "What postlink_link_check needs to know of a hook.",
    fields = {
        "binaries": "dict: the Labels of the listed binaries, as keys.",
        "flag": "string: the argument of a link that names the hook.",
    },
)

def _postlink_link_hook_impl(ctx):
    if not is_enabled(ctx):
        return [CcInfo(), HookInfo(binaries = {}, flag = "")]
    as_linker = "clang" in find_cc_toolchain(ctx).compiler

    binaries, profiles = {}, {}
    for target, text in ctx.attr.profiles.items():
        label = Label(text)
        if label in binaries:
            fail("profiles: {} is listed twice; merge its profiles with postlink_profile".format(label))
        binaries[label] = True
        output = "/".join([part for part in [label.workspace_root, label.package, label.name] if part])
        profiles[output] = profile_for(target, label.name, is_main = True)

    # wrapper/hook.go knows the hook by this name, and reads these settings.
    hook = ctx.actions.declare_file(ctx.label.name + ".postlink_hook")
    settings = ctx.actions.declare_file(hook.basename + ".json", sibling = hook)
    ctx.actions.symlink(output = hook, target_file = find_tools(ctx.toolchains).postlink_cc, is_executable = True)
    ctx.actions.write(settings, json.encode({
        "as_linker": as_linker,
        "flags": optimize_flags(ctx.attr),
        "profiles": {output: profile.path for output, profile in profiles.items()},
    }))

    # -B would lose to the toolchain's own.
    flags = ["--ld-path=" + hook.path] if as_linker else ["-wrapper", hook.path]
    linker_input = cc_common.create_linker_input(
        owner = ctx.label,
        user_link_flags = flags,
        additional_inputs = depset([hook, settings] + profiles.values()),
    )
    return [
        CcInfo(linking_context = cc_common.create_linking_context(linker_inputs = depset([linker_input]))),
        HookInfo(binaries = binaries, flag = flags[-1]),
    ]

_postlink_link_hook = rule(
    implementation = _postlink_link_hook_impl,
    attrs = CC_TOOLCHAIN_ATTRS | ENABLED_ATTRS | OPTIMIZE_ATTRS | {
        "profiles": attr.label_keyed_string_dict(allow_files = True),
    },
    provides = [CcInfo],
    toolchains = use_cc_toolchain() + [TOOLCHAIN],
)

def postlink_link_hook(name, profiles, visibility = ["//visibility:public"], **kwargs):
    """A value for the link_extra_libs flags that optimizes the listed binaries as they are linked.

    Args:
        name: The name of the target.
        profiles: Stored profiles, each with the label of its cc_binary. The
            binaries depend on the hook, so their profiles must not depend on them.
        visibility: Every cc_binary will depend on the hook.
        **kwargs: The attributes in docs/bazel-rules.md, and those that all rules have.
    """
    _postlink_link_hook(
        name = name,
        profiles = {profile: str(native.package_relative_label(binary)) for profile, binary in profiles.items()},
        visibility = visibility,
        **kwargs
    )
