"""The public rules of postlink. docs/bazel-rules.md is their reference."""

load("//rules/private:binary.bzl", _postlink_binary = "postlink_binary")
load("//rules/private:compiler_profile.bzl", _postlink_compiler_profile = "postlink_compiler_profile")
load("//rules/private:gate.bzl", _postlink_test = "postlink_test")
load("//rules/private:link_check.bzl", _postlink_link_check = "postlink_link_check")
load("//rules/private:link_hook.bzl", _postlink_link_hook = "postlink_link_hook")
load("//rules/private:profile.bzl", _postlink_profile = "postlink_profile")
load("//rules/private:providers.bzl", _PostlinkInfo = "PostlinkInfo", _PostlinkProfileInfo = "PostlinkProfileInfo")
load("//rules/private:toolchain.bzl", _postlink_toolchain = "postlink_toolchain")
load("//rules/private:upkeep.bzl", _postlink_profile_test = "postlink_profile_test", _postlink_profile_update = "postlink_profile_update")

postlink_binary = _postlink_binary
postlink_compiler_profile = _postlink_compiler_profile
postlink_link_check = _postlink_link_check
postlink_link_hook = _postlink_link_hook
postlink_profile = _postlink_profile
postlink_profile_test = _postlink_profile_test
postlink_profile_update = _postlink_profile_update
postlink_test = _postlink_test
postlink_toolchain = _postlink_toolchain
PostlinkInfo = _PostlinkInfo
PostlinkProfileInfo = _PostlinkProfileInfo
