-- The codes and words that one subject has, and no other.
WITH words AS (
    SELECT subject, unnest([code, "text"]) AS word FROM events
    UNION ALL
    SELECT subject, unnest(json_extract_string(static, '$.*')) FROM cohort
)
SELECT DISTINCT lower(word) FROM words WHERE subject = $subject AND word IS NOT NULL
EXCEPT
SELECT lower(word) FROM words WHERE subject <> $subject
