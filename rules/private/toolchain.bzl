"""The toolchain that supplies postlink and postlink-cc."""

TOOLCHAIN_TYPE = Label("//rules:toolchain_type")

# Optional because no toolchain matches while the step is off. Such a build never analyzes the tool.
TOOLCHAIN = config_common.toolchain_type(TOOLCHAIN_TYPE, mandatory = False)

ENABLED = Label("//rules:is_enabled")

ENABLED_ATTRS = {"_enabled": attr.label(default = Label("//rules:active"))}

def _toolchain_impl(ctx):
    return [platform_common.ToolchainInfo(
        postlink = ctx.executable.postlink,
        postlink_cc = ctx.executable.postlink_cc,
    )]

_postlink_tools = rule(
    implementation = _toolchain_impl,
    attrs = {
        name: attr.label(mandatory = True, allow_files = True, executable = True, cfg = "exec")
        for name in ["postlink", "postlink_cc"]
    },
)

def postlink_toolchain(name, postlink, postlink_cc, **kwargs):
    """Declares a toolchain, to be named in register_toolchains or --extra_toolchains.

    Args:
        name: The name of the toolchain.
        postlink: The postlink executable, of the same version as these rules.
        postlink_cc: The postlink-cc executable.
        **kwargs: Attributes of `toolchain`, such as exec_compatible_with.
    """
    _postlink_tools(name = name + ".tools", postlink = postlink, postlink_cc = postlink_cc, tags = ["manual"])
    native.toolchain(
        name = name,
        toolchain = name + ".tools",
        toolchain_type = TOOLCHAIN_TYPE,
        target_settings = [ENABLED] + kwargs.pop("target_settings", []),
        **kwargs
    )
