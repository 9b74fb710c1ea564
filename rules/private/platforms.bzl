"""The target platforms whose programs postlink can optimize."""

SUPPORTED_PLATFORMS = {
    "linux_arm64": [Label("@platforms//os:linux"), Label("@platforms//cpu:aarch64")],
    "linux_x86_64": [Label("@platforms//os:linux"), Label("@platforms//cpu:x86_64")],
}
