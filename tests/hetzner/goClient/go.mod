module hcloud-client

go 1.25.0

require github.com/hetznercloud/hcloud-go/v2 v2.52.0
