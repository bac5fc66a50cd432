INSERT INTO forgotten SELECT $salt, $hash WHERE $hash NOT IN (SELECT hash FROM forgotten)
