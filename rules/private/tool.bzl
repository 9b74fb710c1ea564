"""Running postlink in an action."""

load("@bazel_skylib//rules:common_settings.bzl", "BuildSettingInfo")
load(":resources.bzl", "for_analysis", "for_instrumenting", "for_optimizing", "for_packing", "for_precomputing", "for_running_alone", "for_training")
load(":toolchain.bzl", "TOOLCHAIN_TYPE")

def is_enabled(ctx):
    return ctx.attr._enabled[BuildSettingInfo].value

def find_tools(toolchains):
    tools = toolchains[TOOLCHAIN_TYPE]
    if not tools:
        fail("no postlink toolchain fits this execution platform; register a postlink_toolchain, or call postlink_setup() in WORKSPACE")
    return tools

_RESOURCES = {
    "PostlinkInstrument": for_instrumenting,
    "PostlinkOptimize": for_optimizing,
    "PostlinkPack": for_packing,
    "PostlinkPrecompute": for_precomputing,
    "PostlinkTrain": for_training,
}

def run_postlink(ctx, args, *, inputs, outputs, mnemonic, doing, mapped = True, requirements = {}, **kwargs):
    is_exclusive = "exclusive" in requirements or "exclusive-if-local" in requirements
    resources = for_running_alone if is_exclusive else _RESOURCES.get(mnemonic, for_analysis)

    # It comes first, so that a --jobs in the target's `flags` wins. Training runs the user's program, and packing has one thread.
    jobs = [] if mnemonic in ["PostlinkPack", "PostlinkTrain"] else ["--jobs={}".format(resources(None, 0)["cpu"])]
    ctx.actions.run(
        executable = find_tools(ctx.toolchains).postlink,
        toolchain = TOOLCHAIN_TYPE,
        arguments = jobs + (args if type(args) == "list" else [args]),
        inputs = inputs,
        outputs = outputs,
        mnemonic = mnemonic,
        progress_message = doing + " %{label}",
        resource_set = resources,
        execution_requirements = requirements | ({"supports-path-mapping": "1"} if mapped else {}),
        **kwargs
    )

def work_file(ctx, name):
    """Declares an intermediate output, in a folder of the target's own."""
    return ctx.actions.declare_file("{}.postlink/{}".format(ctx.label.name, name))
