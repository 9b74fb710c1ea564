"""The target platforms whose programs postlink can optimize."""

SUPPORTED_PLATFORMS = {
    "linux_x86_64": [Label("@platforms//os:linux"), Label("@platforms//cpu:x86_64")],
}
