"""A seeded, synthetic rheumatoid-arthritis registry. No row describes a real person."""

from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from doctoragents_local.files import write_private

CONFIG = '''\
# SYNTHETIC data, written by `dal demo`. No row describes a real person.

[task]
background = """
Synthetic patients with rheumatoid arthritis who start an anti-TNF drug. Predict a good response at six
months from the two years before the first dose. das28 is disease activity and haq is disability.
"""
metric = "auroc"

[cohort]
path = "cohort.csv"
subject = "patient"
time = "first_dose"
label = "responded"
static = ["age", "sex", "smoker", "seropositive"]

[[events]]
path = "visits.csv"
subject = "patient"
time = "date"
columns = ["das28", "haq", "swollen_joints", "tender_joints", "pain"]

[[events]]
path = "labs.csv"
subject = "patient"
time = "date"
code = "test"
value = "result"

[[events]]
path = "notes.csv"
subject = "patient"
time = "date"
code = "kind"
text = "note"
'''

_NOTES = (
    "Morning stiffness for about {} minutes. Continues methotrexate.",
    "Hands and wrists examined; stiffness eases after {} minutes.",
    "Reports fatigue, and {} minutes of stiffness on waking.",
)


def write_registry(folder: Path, patients: int = 900, seed: int = 0) -> None:
    """Write the registry's tables and its dal.toml.

    Response depends mostly on how inflammation and disability were changing, not on their last values.
    """
    rng = np.random.default_rng(seed)
    cohort, visits, labs, notes = [], [], [], []
    for number in range(patients):
        patient = f"SYN{number:04d}"
        first_dose = date(2019, 1, 1) + timedelta(days=int(rng.integers(1500)))
        activity, disability, inflaming, worsening = rng.normal(size=4)
        age, smoker, seropositive = (
            int(np.clip(rng.normal(56, 12), 18, 90)),
            rng.random() < 0.25,
            rng.random() < 0.7,
        )
        odds = 1.1 * inflaming - 0.9 * worsening + 0.2 * activity - 0.5 * smoker - 0.015 * (age - 56) - 0.2
        responded = rng.random() < 1 / (1 + np.exp(-odds))
        sex = "F" if rng.random() < 0.72 else "M"
        cohort.append((patient, first_dose, int(responded), age, sex, int(smoker), int(seropositive)))
        # Visits go on after the first dose, where they give the outcome away: dal must not see those.
        for day in np.unique(rng.integers(-730, 240, size=4 + rng.poisson(9))):
            when, years = first_dose + timedelta(days=int(day)), min(day, 0) / 365
            level = activity + 0.6 * inflaming * years - 2 * (responded and day > 30)
            noise = rng.normal(size=9)
            das28 = np.clip(4.8 + 0.7 * level + 0.3 * noise[0], 1, 9)
            haq = np.clip(1.3 + 0.35 * disability + 0.25 * worsening * years + 0.1 * noise[1], 0, 3)
            joints = [
                int(np.clip(mean + 3 * level + 2 * z, 0, 28)) for mean, z in ((7, noise[2]), (10, noise[3]))
            ]
            readings = (
                round(das28, 2),
                round(haq * 8) / 8,
                *joints,
                int(np.clip(55 + 10 * level + 12 * noise[4], 0, 100)),
            )
            visits.append((patient, when, *(value if rng.random() > 0.15 else None for value in readings)))
            crp = np.exp(2.3 + 0.7 * level + 0.3 * noise[5])
            results = {
                "crp": "<1" if crp < 1 else f"{crp:.1f}",
                "esr": f"{np.exp(3.2 + 0.4 * level + 0.3 * noise[6]):.0f}",
                "haemoglobin": f"{13 - 0.4 * level + 0.8 * noise[7]:.1f}",
            }
            labs += [(patient, when, test, result) for test, result in results.items() if rng.random() > 0.3]
            if rng.random() < 0.3:
                minutes = int(np.clip(60 + 20 * level + 15 * noise[8], 5, 240))
                notes.append(
                    (patient, when, "clinic note", "Synthetic. " + rng.choice(_NOTES).format(minutes))
                )
    tables: dict[str, tuple[Sequence[object], str]] = {
        "cohort": (cohort, "patient first_dose responded age sex smoker seropositive"),
        "visits": (visits, "patient date das28 haq swollen_joints tender_joints pain"),
        "labs": (labs, "patient date test result"),
        "notes": (notes, "patient date kind note"),
    }
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    for name, (rows, header) in tables.items():
        frame = pl.DataFrame(rows, schema=header.split(), orient="row", infer_schema_length=None)
        write_private(folder / f"{name}.csv", frame.write_csv().encode())
    write_private(folder / "dal.toml", CONFIG.encode())
