// Tries Hetzner's own client on the fake at HCLOUD_ENDPOINT, and prints what it saw as JSON.
// Standard input is the body with which Muster created a server there.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"github.com/hetznercloud/hcloud-go/v2/hcloud/exp/deprecationutil"
	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func all[T any](value T, err error) T {
	check(err)
	return value
}

func one[T any](value T, _ *hcloud.Response, err error) T {
	return all(value, err)
}

func codeOf(err error) string {
	var refusal hcloud.Error
	var failure hcloud.ActionError
	if errors.As(err, &refusal) {
		return string(refusal.Code)
	}
	if errors.As(err, &failure) {
		return "action: " + failure.Code
	}
	check(err)
	return "accepted"
}

func refused[T any](_ T, _ *hcloud.Response, err error) string {
	return codeOf(err)
}

func newClient(token string) *hcloud.Client {
	return hcloud.NewClient(
		hcloud.WithEndpoint(os.Getenv("HCLOUD_ENDPOINT")),
		hcloud.WithToken(token),
		hcloud.WithPollOpts(hcloud.PollOpts{BackoffFunc: hcloud.ConstantBackoff(10 * time.Millisecond)}),
	)
}

func main() {
	if os.Getenv("HCLOUD_ENDPOINT") == "" {
		panic("HCLOUD_ENDPOINT is not set")
	}
	ctx := context.Background()
	client := newClient(os.Getenv("HCLOUD_TOKEN"))
	seen := map[string]any{}

	var sent schema.ServerCreateRequest
	decoder := json.NewDecoder(os.Stdin)
	decoder.DisallowUnknownFields()
	check(decoder.Decode(&sent))

	// What the cloud controller manager reads of a Node's server.
	made := one(client.Server.GetByID(ctx, one(client.Server.GetByName(ctx, sent.Name)).ID))
	host := made.PublicNet.IPv6.IP
	host[len(host)-1] |= 1
	seen["server"] = map[string]any{
		"id": made.ID, "status": made.Status, "size": made.ServerType.Name, "zone": made.Location.Name,
		"addresses": []string{made.PrivateNet[0].IP.String(), made.PublicNet.IPv4.IP.String(), host.String()},
	}
	labels := map[string]any{}
	for key, value := range made.Labels {
		labels[key] = value
	}
	seen["labelsAreValid"] = all(hcloud.ValidateResourceLabels(labels))

	options := hcloud.ServerCreateOpts{
		Name:           "by-go",
		ServerType:     one(client.ServerType.GetByName(ctx, sent.ServerType.Name)),
		Location:       one(client.Location.GetByName(ctx, sent.Location)),
		Image:          one(client.Image.GetByNameAndArchitecture(ctx, "debian-13", hcloud.ArchitectureX86)),
		SSHKeys:        []*hcloud.SSHKey{one(client.SSHKey.GetByName(ctx, "admin"))},
		Networks:       []*hcloud.Network{one(client.Network.GetByID(ctx, sent.Networks[0]))},
		PlacementGroup: one(client.PlacementGroup.GetByID(ctx, sent.PlacementGroup)),
		Firewalls: []*hcloud.ServerCreateFirewall{
			{Firewall: *one(client.Firewall.GetByID(ctx, sent.Firewalls[0].Firewall))},
		},
		PublicNet:        &hcloud.ServerCreatePublicNet{EnableIPv6: true},
		StartAfterCreate: hcloud.Ptr(true),
		UserData:         sent.UserData,
		Labels:           map[string]string{"by": "go"},
	}
	created := one(client.Server.Create(ctx, options))
	server := created.Server
	seen["whenCreated"] = server.Status
	check(client.Action.WaitFor(ctx, append(created.NextActions, created.Action)...))
	seen["hasIPv4"] = !one(client.Server.GetByID(ctx, server.ID)).PublicNet.IPv4.IsUnspecified()
	seen["sameName"] = refused(client.Server.Create(ctx, options))
	seen["relabelled"] = one(client.Server.Update(ctx, server, hcloud.ServerUpdateOpts{Labels: map[string]string{"a": "b"}})).Labels
	check(client.Action.WaitFor(ctx, one(client.Server.Reset(ctx, server))))
	check(client.Action.WaitFor(ctx, one(client.Server.Poweron(ctx, server))))

	seen["inPagesOfOne"] = len(all(client.Server.AllWithOpts(ctx, hcloud.ServerListOpts{ListOpts: hcloud.ListOpts{PerPage: 1}})))
	selected, response, err := client.Server.List(ctx, hcloud.ServerListOpts{ListOpts: hcloud.ListOpts{LabelSelector: "a=b"}})
	seen["selected"] = all(selected, err)[0].Name
	seen["rateLimit"] = response.Meta.Ratelimit.Limit

	check(client.Action.WaitFor(ctx, one(client.Server.DeleteWithResult(ctx, server)).Action))
	seen["isGone"] = one(client.Server.GetByID(ctx, server.ID)) == nil
	seen["deletedAgain"] = refused(client.Server.DeleteWithResult(ctx, server))

	options.Location = &hcloud.Location{Name: "nbg1"}
	seen["soldOut"] = refused(client.Server.Create(ctx, options))
	options.Location = &hcloud.Location{Name: "hel1"}
	seen["soldOutLate"] = codeOf(client.Action.WaitFor(ctx, one(client.Server.Create(ctx, options)).Action))
	_, seen["isRetired"] = deprecationutil.ServerTypeMessage(one(client.ServerType.GetByName(ctx, "cx22")), "fsn1")
	seen["wrongToken"] = refused(newClient("wrong").Server.GetByID(ctx, made.ID))
	check(json.NewEncoder(os.Stdout).Encode(seen))
}
