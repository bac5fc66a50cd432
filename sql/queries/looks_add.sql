INSERT INTO looks VALUES (?, ?)
