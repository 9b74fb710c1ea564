version: "2"

run:
  allow-parallel-runners: true

linters:
  # errcheck, govet, ineffassign, staticcheck and unused.
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - nolintlint
    - reassign
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        # The engine's imports point one way. Each of these rules keeps one layer from all the layers before it.
        elffile:
          files: ["**/engine/internal/base/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/elffile
        arch:
          files: ["**/engine/internal/{base,elffile}/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/arch
        addrmap:
          files: ["**/engine/internal/{base,elffile,arch}/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/addrmap
        unwind:
          files: ["**/engine/internal/{base,elffile,arch,addrmap}/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/unwind
        index:
          files: ["**/engine/internal/{base,elffile,arch,addrmap,unwind}/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/program/
        golang:
          files: ["**/engine/internal/{base,elffile,arch,addrmap,unwind,program/index,program/cfg}/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/golang
        program:
          files: ["**/engine/internal/{base,elffile,arch,addrmap,unwind,program/index,program/cfg,golang}/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/program$
        profile:
          files: ["**/engine/internal/{base,elffile,arch,addrmap,unwind,golang,program}/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/profile
        plan:
          files: ["**/engine/internal/{base,elffile,arch,addrmap,unwind,golang,program,profile}/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/plan
        passes:
          files: ["**/engine/internal/{base,elffile,arch,addrmap,unwind,golang,program,profile,plan}/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/opt
            - pkg: github.com/postlink/postlink/engine/internal/instrument
        rewrite:
          files: ["**/engine/internal/{base,elffile,arch,addrmap,unwind,golang,program,profile,plan,opt,instrument}/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/rewrite
        report:
          files: ["**/engine/internal/{base,elffile,arch,addrmap,unwind,golang,program,profile,plan,opt,instrument,rewrite}/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/report
            - pkg: github.com/postlink/postlink/engine/internal/export
        engine:
          files: ["**/engine/internal/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine$
        proof:
          files: ["**/engine/internal/**", "!**/engine/internal/verify/**", "!$test"]
          deny:
            - pkg: github.com/postlink/postlink/engine/internal/verify
        # A fault in code that the rewriter and its proof share would hide itself.
        verify:
          list-mode: strict
          files: ["**/engine/internal/verify/**", "!$test"]
          allow:
            - $gostd
            - github.com/postlink/postlink/engine/internal/base/flat
            - github.com/postlink/postlink/engine/internal/base/parallel
            - github.com/postlink/postlink/engine/internal/base/vaddr
            - github.com/postlink/postlink/engine/internal/elffile
            - github.com/postlink/postlink/engine/internal/arch$
            - github.com/postlink/postlink/engine/internal/arch/amd64
            - github.com/postlink/postlink/engine/internal/addrmap
            - github.com/postlink/postlink/engine/internal/verify/a64
    forbidigo:
      forbid:
        - pattern: ^elf\.R_
          msg: relocation types belong in engine/internal/arch
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - linters: [forbidigo]
        path: (engine/internal/(arch|verify)/|_test\.go$)
    presets:
      # Unchecked errors from printing, and from closing or removing on the way out.
      - std-error-handling

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
