-- Release 0.2 misread some UTF-8, and took some files in twice. The next sync mends both as it reads the files
-- again, which it does for a source without stamps. A data file of plain ASCII has neither fault.
UPDATE sources SET stamps = '{}'
WHERE options ->> 'is_data' IS NOT TRUE OR EXISTS (
    SELECT 1 FROM holdings AS h JOIN memories AS m ON m.key = h.memory
    WHERE (h.tree, h.path, h.scope) = (sources.tree, sources.path, sources.scope)
    AND length(CAST(m.content || ifnull(m.title, '') AS BLOB)) > length(m.content || ifnull(m.title, ''))
);
