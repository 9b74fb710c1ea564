"""The tools of a release, in one repository for each host."""

load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load(":hosts.bzl", "HOSTS")

# buildifier: disable=unnamed-macro
def declare_tools():
    for name, host in HOSTS.items():
        maybe(
            http_archive,
            name = name,
            urls = [host.url],
            integrity = host.integrity,
            strip_prefix = host.strip_prefix,
            build_file_content = 'exports_files(["postlink", "postlink-cc"])',
        )

def _tools_impl(ctx):
    declare_tools()
    return ctx.extension_metadata(reproducible = True)

tools = module_extension(implementation = _tools_impl)

def prebuilt_tool(name):
    """Gives a tool the label that it has in a checkout, for `bazel run` and genrules."""
    native.alias(
        name = name,
        actual = select(
            {"//rules/prebuilt:{}.runs".format(host): "@{}//:{}".format(host, name) for host in HOSTS},
            no_match_error = "a release of postlink has tools only for Linux and macOS, on x86-64 and arm64",
        ),
        tags = ["manual"],
        visibility = ["//visibility:public"],
    )
