//! A MySQL proxy that shows how long each caller holds a connection.
