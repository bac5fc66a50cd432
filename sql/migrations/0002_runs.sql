-- Which side of the holdout each subject is on. A row is never changed: see the query splits_read.
CREATE TABLE splits (
    subject VARCHAR NOT NULL,
    locked  BOOLEAN NOT NULL,
    rule    VARCHAR NOT NULL  -- JSON: the [holdout] table under which it was decided
);

CREATE TABLE runs (
    run      INTEGER NOT NULL,
    job      VARCHAR NOT NULL,  -- optimize, validate or retrain
    started  DOUBLE NOT NULL,   -- seconds since 1970, UTC
    settings VARCHAR NOT NULL,  -- JSON
    digest   VARCHAR NOT NULL,  -- of the data and dal.toml: a run resumes only on the same
    result   VARCHAR            -- JSON, as --json prints it; NULL until it has finished
);

-- A run has one search, "main", and on a small cohort one more for each outer fold.
-- A step's rows in steps, trials and memory are written together, when it ends.
CREATE TABLE steps (
    run    INTEGER NOT NULL,
    search VARCHAR NOT NULL,
    step   INTEGER NOT NULL,
    metric VARCHAR NOT NULL,
    score  DOUBLE NOT NULL,  -- in the search's own folds, so optimistic
    state  VARCHAR NOT NULL  -- JSON: all that the next step needs
);

CREATE TABLE trials (
    run      INTEGER NOT NULL,
    search   VARCHAR NOT NULL,
    step     INTEGER NOT NULL,
    position INTEGER NOT NULL,
    trial    VARCHAR NOT NULL  -- JSON: the edit, its diff and its verdict
);

-- The whole memory log. Condensing adds a summary here and removes nothing.
CREATE TABLE memory (
    run      INTEGER NOT NULL,
    search   VARCHAR NOT NULL,
    step     INTEGER NOT NULL,
    position INTEGER NOT NULL,
    kind     VARCHAR NOT NULL,  -- advice, note or summary
    "text"   VARCHAR NOT NULL
);

-- Predictions for subjects that the search had not seen: the holdout under "main", or an outer fold's.
CREATE TABLE predictions (
    run     INTEGER NOT NULL,
    search  VARCHAR NOT NULL,
    subject VARCHAR NOT NULL,
    "time"  DOUBLE NOT NULL,   -- in the study's unit
    margin  DOUBLE[] NOT NULL  -- log-odds; one for each class; or the predicted number
);

CREATE TABLE llm_calls (
    run           INTEGER NOT NULL,
    search        VARCHAR NOT NULL,
    step          INTEGER NOT NULL,
    role          VARCHAR NOT NULL,
    model         VARCHAR NOT NULL,
    system        VARCHAR NOT NULL,
    prompt        VARCHAR NOT NULL,
    reply         VARCHAR NOT NULL,
    finish        VARCHAR NOT NULL,  -- stop, length, empty, or invalid where it broke its schema
    prompt_tokens INTEGER NOT NULL,
    reply_tokens  INTEGER NOT NULL,
    seconds       DOUBLE NOT NULL,
    ended         DOUBLE NOT NULL
);
