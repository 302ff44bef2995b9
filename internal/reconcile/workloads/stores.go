package workloads

import "slices"

// storePorts are the usual ports of databases, caches and queues.
var storePorts = []int32{
	1433,  // SQL Server
	1521,  // Oracle
	2181,  // ZooKeeper
	2379,  // etcd
	3306,  // MySQL and MariaDB
	4222,  // NATS
	5432,  // PostgreSQL
	5672,  // RabbitMQ
	5984,  // CouchDB
	6379,  // Redis and Valkey
	7687,  // Neo4j
	8123,  // ClickHouse
	9042,  // Cassandra
	9092,  // Kafka
	9200,  // Elasticsearch and OpenSearch
	11211, // memcached
	26257, // CockroachDB
	27017, // MongoDB
}

// IsStorePort reports whether port is the usual one of a database, a cache or a queue. Many programs connect to those as they
// start, and exit if that takes long.
func IsStorePort(port int32) bool { return slices.Contains(storePorts, port) }
