items:
- metadata:
    labels:
      dormouse.dev/day: "2026-01-01"
      dormouse.dev/part: timeline
    name: 2026-01-01.0
  spec:
    data: H4sIAAAAAAAA/yyNPWuGQBCE+/yMqa84JShsZ1IH0qQSi1WXuOS+4l2QIP73l5O3mWLm4ZnxxJ+uoDsNAnvJiRcBIW8xweBHQ92HlJwuXDSGJwfCITMM4hFkB4FXhoHjWVwGnSjCHoRfxmWQNVSrNVg2Dt+SQeMJLqCm7/q276y1BrlwqeIhO5H67tU5ff/8AjU34MXH/f9D32rRvl7TNb08AgAA//991RzpxAAAAA==
    day: "2026-01-01"
    formatVersion: 1
- metadata:
    labels:
      dormouse.dev/day: "2026-01-01"
      dormouse.dev/part: totals
    name: "2026-01-01"
  spec:
    data: H4sIAAAAAAAA/1yMsQrCUAxF935LhgeV4uKgzoIgfkDsCzaYJrF5Ivj1UrRauuWcHK5iT+HYEtxYM9hTaQDBC0nA8FBlvZ6oNc0B2V4zwhAinyiKuVOe0EpHw+83hgcW4f3xvJC72Tgtm4+bkio6c9i6C7dY2BQwIxTCfnNHSJCgblJK/2uEulk3q6+t3gEAAP//NPB5HuwAAAA=
    day: "2026-01-01"
    formatVersion: 1
    totals:
      labels:
      - team
      prices:
        cpuHour: "0.031611"
        currency: USD
        memoryGiBHour: "0.004237"
      shards: 1
      until: "2026-01-02T00:00:00Z"
