"""Every command that works on a study, and its Python twin, on synthetic studies of five shapes."""
