"""Written by scripts/bazel-generate from go.mod, for WORKSPACE mode."""

GO_MODULES = {
    "com_github_bazelbuild_buildtools": ("github.com/bazelbuild/buildtools", "v0.0.0-20260904073137-eaa4d125b423", "h1:scNMqf+FgmWYYwsX4TNjQcDLZu5kbWSwNsbrGkiF23I="),
    "com_github_google_pprof": ("github.com/google/pprof", "v0.0.0-20261118010117-084b33a85f63", "h1:dTH7+vX2yD0Xq3wXeU6R1s5uUuJC8o9sDW8g2k4bAg4="),
    "com_github_ianlancetaylor_demangle": ("github.com/ianlancetaylor/demangle", "v0.0.0-20260724033716-83e58baca724", "h1:QixF8Mcbe87ET7pK/fPbBJ9GXFddmEY8yYMepzMzo30="),
    "com_github_klauspost_compress": ("github.com/klauspost/compress", "v1.20.5", "h1:rJj5VjH4xQxbnLphg6eqUcDxRFCw1jpMdDY9qXlrwSs="),
    "com_github_klauspost_cpuid_v2": ("github.com/klauspost/cpuid/v2", "v2.2.10", "h1:tBs3QSyvjDyFTq3uoc/9xFpCuOsJQFNPiAhYdw2skhE="),
    "com_github_rogpeppe_go_internal": ("github.com/rogpeppe/go-internal", "v1.16.0", "h1:O9DK+vNMDVGLr2BeZqmpLeMjiMNkuXfcqntWbZV6S5g="),
    "com_github_spf13_cobra": ("github.com/spf13/cobra", "v1.10.2", "h1:DMTTonx5m65Ic0GOoRY2c16WCbHxOOw6xxezuLaBpcU="),
    "com_github_spf13_pflag": ("github.com/spf13/pflag", "v1.0.9", "h1:9exaQaMOCwffKiiiYk6/BndUBv+iRViNW+4lEMi0PvY="),
    "com_github_zeebo_xxh3": ("github.com/zeebo/xxh3", "v1.1.0", "h1:s7DLGDK45Dyfg7++yxI0khrfwq9661w9EN78eP/UZVs="),
    "in_yaml_go_yaml_v4": ("go.yaml.in/yaml/v4", "v4.0.0", "h1:/LG1pNO84Z4l603j/xMn69CcS5OYhMQ/f7l2LoQUGuw="),
    "org_golang_x_sync": ("golang.org/x/sync", "v0.25.0", "h1:dJnifr0nMV8/SBnBvdo4eSGGnrc3O4FFx6IqvtLcmRs="),
    "org_golang_x_sys": ("golang.org/x/sys", "v0.49.0", "h1:XbzkgYJHdqh/8m2Uu0W/dQv8nktxx4BFHp1M0gROTXA="),
    "org_golang_x_term": ("golang.org/x/term", "v0.46.0", "h1:3+OXuTbaKDgwk8jTi3aSLHRlmWqHEUDUtxnbFigO4YE="),
    "org_golang_x_text": ("golang.org/x/text", "v0.44.0", "h1:YItdp/mQNGnsmrgpcdA5yQ3bnRxCfo/Tj/iByGW9GGo="),
}
