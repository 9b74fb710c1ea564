"""For WORKSPACE mode, the second of two steps."""

# buildifier: disable=unnamed-macro
# buildifier: disable=unused-variable
def postlink_setup(go_version = None):
    """Registers the toolchains of the release.

    Args:
        go_version: Ignored, so that one WORKSPACE fits both a checkout and a release.
    """
    native.register_toolchains(str(Label("//rules/prebuilt:all")))
