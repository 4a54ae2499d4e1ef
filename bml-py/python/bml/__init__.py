"""Messages and collectives between the processes of a parallel job, with failover."""
