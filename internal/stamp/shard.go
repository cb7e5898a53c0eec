package stamp

const (
	// ShardLabel names the shard that serves a primary.
	ShardLabel = "espalier.dev/shard"
	// OwnerShardLabel names the shard that caches a dependent's object, if shards split their caches.
	OwnerShardLabel = "espalier.dev/owner-shard"
	// NamelessShard is its value for a shard that has only the unlabelled primaries. No shard can have that name.
	NamelessShard = "Unlabelled"
	// ShardEntry names the entry of a primary's state that has its [Shard].
	ShardEntry = "/shard"
)

// Shard says whose label all the objects of a primary have.
type Shard struct {
	Name string `json:"name,omitempty"`
}
