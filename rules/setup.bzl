"""For WORKSPACE mode, the second of two steps."""

load("@bazel_gazelle//:deps.bzl", "gazelle_dependencies", "go_repository")
load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load("@io_bazel_rules_go//go:deps.bzl", "go_register_toolchains", "go_rules_dependencies")
load("//rules/private:go_modules.bzl", "GO_MODULES")

# buildifier: disable=unnamed-macro
def postlink_setup(go_version = "1.26.8"):
    """Declares what postlink is built from, and registers the toolchain that builds it.

    Args:
        go_version: The Go SDK to download, or None if the workspace has declared one.
    """

    # These come first, or rules_go would declare older versions of some.
    for name, (importpath, version, checksum) in GO_MODULES.items():
        maybe(
            go_repository,
            name = name,
            importpath = importpath,
            version = version,
            sum = checksum,
            # The BUILD files that buildtools ships would build a parser generator first.
            build_file_generation = "clean",
            build_file_proto_mode = "disable_global",
        )
    go_rules_dependencies()
    go_register_toolchains(version = go_version)
    gazelle_dependencies()
    native.register_toolchains(str(Label("//rules/source")))
