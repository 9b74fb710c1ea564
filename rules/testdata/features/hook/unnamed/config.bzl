"""A toolchain that tells nothing of its compiler, and gives programs an extension."""

load("@rules_cc//cc:cc_toolchain_config_lib.bzl", "artifact_name_pattern", "tool_path")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")

def _config_impl(ctx):
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        artifact_name_patterns = [artifact_name_pattern(category_name = "executable", prefix = "", extension = ".exe")],
        compiler = "",
        cxx_builtin_include_directories = ["/usr"],
        target_cpu = "k8",
        target_libc = "",
        target_system_name = "",
        tool_paths = [tool_path(name = "gcc", path = "driver.sh")] + [
            tool_path(name = name, path = "/usr/bin/" + name)
            for name in ["ar", "cpp", "ld", "nm", "objdump", "strip"]
        ],
        toolchain_identifier = "unnamed",
    )

config = rule(implementation = _config_impl)
