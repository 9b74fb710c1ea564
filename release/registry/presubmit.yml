matrix:
  platform: [debian11, macos, macos_arm64]
  bazel: [7.x, 8.x, 9.x]
tasks:
  tools:
    name: Fetch the tools for the host
    platform: ${{ platform }}
    bazel: ${{ bazel }}
    build_targets:
      - "@postlink//cmd/postlink"
      - "@postlink//cmd/postlink-cc"
bcr_test_module:
  module_path: examples/bazel
  matrix:
    platform: [debian11, macos_arm64, ubuntu2204]
    bazel: [7.x, 8.x, 9.x]
  tasks:
    example:
      name: Train and optimize the example
      platform: ${{ platform }}
      bazel: ${{ bazel }}
      build_flags:
        - --compilation_mode=opt
      build_targets:
        - //:fast
        - //:measured
