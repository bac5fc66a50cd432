-- A subject who has left a holdout of the latest patients has a second row, with the role that counts.
SELECT subject, arg_min(role, role = 'test') FROM trajectory_roles GROUP BY subject
