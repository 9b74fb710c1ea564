"""C++ toolchains that the machine's own compilers make."""

load("@bazel_tools//tools/cpp:cc_toolchain_config_lib.bzl", "artifact_name_pattern", "feature", "flag_group", "flag_set", "tool_path")
load("@rules_cc//cc:defs.bzl", "cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")

_LINKS = ["c++-link-executable", "c++-link-dynamic-library", "c++-link-nodeps-dynamic-library"]

def _flags(actions, flags):
    return [flag_set(actions = actions, flag_groups = [flag_group(flags = flags)])] if flags else []

def _config_impl(ctx):
    is_apple = "apple" in ctx.attr.triple
    tools = {"ar": "llvm-libtool-darwin-19" if is_apple else "llvm-ar-19", "gcc": "clang-19", "strip": "llvm-strip-19"}
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        toolchain_identifier = ctx.label.name,
        compiler = "clang",
        target_cpu = ctx.label.name,
        target_libc = "macosx" if is_apple else "unknown",
        target_system_name = ctx.attr.triple,
        cxx_builtin_include_directories = ["/usr"],
        tool_paths = [
            tool_path(name = name, path = "/usr/bin/" + tools.get(name, "false"))
            for name in ["ar", "cpp", "gcc", "ld", "nm", "objdump", "strip"]
        ],
        features = [feature(name = name, enabled = True) for name in ctx.attr.enabled] + [feature(
            name = "target",
            enabled = True,
            flag_sets = _flags(["c-compile"] + _LINKS, ["--target=" + ctx.attr.triple]) + _flags(_LINKS, ctx.attr.link_flags),
        )],
        artifact_name_patterns = [
            artifact_name_pattern(category_name = category, prefix = pattern.split("*")[0], extension = pattern.split("*")[1])
            for category, pattern in ctx.attr.file_names.items()
        ],
    )

_config = rule(
    implementation = _config_impl,
    attrs = {
        "enabled": attr.string_list(),
        "file_names": attr.string_dict(),
        "link_flags": attr.string_list(),
        "triple": attr.string(),
    },
)

# buildifier: disable=function-docstring
def clang_platform(name, constraints, **kwargs):
    native.platform(name = name, constraint_values = constraints)
    _config(name = name + "_config", **kwargs)
    cc_toolchain(
        name = name + "_cc",
        toolchain_config = name + "_config",
        **{kind + "_files": ":nothing" for kind in ["all", "compiler", "dwp", "linker", "objcopy", "strip"]}
    )
    native.toolchain(
        name = name + "_toolchain",
        target_compatible_with = constraints,
        toolchain = name + "_cc",
        toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
    )
