"""The database: connections and transactions, the tables, and paging."""
