"""For WORKSPACE mode, the first of two steps."""

load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load("//rules/prebuilt:tools.bzl", "declare_tools")

def postlink_repositories():
    """Declares the tools, and Skylib and rules_cc unless the workspace has."""
    declare_tools()
    maybe(
        http_archive,
        name = "bazel_skylib",
        integrity = "sha256-UbUQWnYLNTdz+QTSu8XmZNCYf7ryImUWTeZdQ+kQ2Kw=",
        urls = ["https://github.com/bazelbuild/bazel-skylib/releases/download/1.8.1/bazel-skylib-1.8.1.tar.gz"],
    )
    maybe(
        http_archive,
        name = "rules_cc",
        integrity = "sha256-uLkYqF+RRMAfbP4PReTyg4x0E5Yaj/I7wMbN+LsHo7Y=",
        strip_prefix = "rules_cc-0.1.5",
        urls = ["https://github.com/bazelbuild/rules_cc/releases/download/0.1.5/rules_cc-0.1.5.tar.gz"],
    )
