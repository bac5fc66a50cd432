UPDATE steps SET state = ? WHERE list_contains(?, run) AND search = ? AND step = ?
