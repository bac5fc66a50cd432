SELECT path, bool_or(subject = ?) FROM trajectory_uses GROUP BY path
