version: "2"
linters:
  default: none
  enable:
    - bodyclose
    - depguard
    - errcheck
    - errorlint
    - govet
    - ineffassign
    - nilerr
    - nolintlint
    - staticcheck
    - unused
  settings:
    errcheck:
      # Closing what was only read cannot lose data, and a terminal's write
      # error has nowhere to go. Writers check Close by hand.
      exclude-functions:
        - (io.Closer).Close
        - (io.ReadCloser).Close
        - (io.ReadSeekCloser).Close
        - (*os.File).Close
        - (*os.Root).Close
        - (net.Conn).Close
        - (net.Listener).Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        domain-and-leaves:
          files:
            - "**/registry/**"
            - "**/policy/**"
            - "**/verify/**"
            - "**/storage/**"
            - "**/artifacts/**"
            - "**/automation/**"
            - "**/automation/internal/chartlock/**"
            - "**/internal/git/**"
            - "**/internal/transport/**"
            - "**/reason/**"
            - "**/gitremote/**"
          deny:
            - {pkg: k8s.io/, desc: the domain knows no Kubernetes type}
            - {pkg: sigs.k8s.io/controller-runtime, desc: the domain knows no Kubernetes type}
            - {pkg: github.com/tagtide/tagtide/api, desc: imports never point up}
            - {pkg: github.com/tagtide/tagtide/internal/objects, desc: imports never point up}
            - {pkg: github.com/tagtide/tagtide/internal/engine, desc: imports never point up}
            - {pkg: github.com/tagtide/tagtide/internal/credentials, desc: imports never point up}
            - {pkg: github.com/tagtide/tagtide/internal/status, desc: imports never point up}
            - {pkg: github.com/tagtide/tagtide/internal/choose, desc: imports never point up}
            - {pkg: github.com/tagtide/tagtide/internal/state, desc: imports never point up}
            - {pkg: github.com/tagtide/tagtide/internal/catalog, desc: imports never point up}
        core:
          files:
            - "**/api/**"
            - "**/internal/objects/**"
            - "**/internal/engine/**"
            - "**/internal/credentials/**"
            - "**/internal/status/**"
            - "**/internal/choose/**"
            - "**/internal/state/**"
            - "**/internal/catalog/**"
            - "**/internal/controller/images/**"
            - "**/internal/controller/sources/**"
            - "**/internal/controller/commits/**"
          deny:
            - {pkg: github.com/tagtide/tagtide/internal/app, desc: imports never point up}
            - {pkg: github.com/tagtide/tagtide/internal/door/files, desc: the core knows no front door}
            - {pkg: github.com/tagtide/tagtide/internal/door/kube, desc: the core knows no front door}
            - {pkg: github.com/tagtide/tagtide/internal/server, desc: imports never point up}
            - {pkg: github.com/tagtide/tagtide/internal/webhook, desc: imports never point up}
            - {pkg: github.com/tagtide/tagtide/internal/notify, desc: imports never point up}
            - {pkg: github.com/tagtide/tagtide/internal/dashboard, desc: imports never point up}
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
