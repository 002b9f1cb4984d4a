BEGIN TRANSACTION;
CREATE TABLE _cap_holds (
    call_id TEXT, scope TEXT, period TEXT, who TEXT, currency TEXT, amount TEXT, reserved TEXT,
    PRIMARY KEY (call_id, scope, currency)
) WITHOUT ROWID;
CREATE TABLE _cap_scopes (scope TEXT PRIMARY KEY);
INSERT INTO "_cap_scopes" VALUES('total all');
CREATE TABLE _cap_spend (
    scope TEXT, period TEXT, who TEXT, currency TEXT, micros INTEGER NOT NULL, picos INTEGER NOT NULL,
    PRIMARY KEY (scope, period, who, currency)
) WITHOUT ROWID;
INSERT INTO "_cap_spend" VALUES('total all','','','USD',8400,0);
CREATE TABLE _days (
    started_at TEXT, kind TEXT, upstream TEXT, provider TEXT, model TEXT, "key" TEXT, currency TEXT,
    calls INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, total_tokens INTEGER,
    cache_read_tokens INTEGER, cache_write_tokens INTEGER, reasoning_tokens INTEGER,
    cost_micros INTEGER, cost_picos INTEGER, savings_micros INTEGER, savings_picos INTEGER,
    estimated_calls INTEGER, estimated_micros INTEGER, estimated_picos INTEGER,
    unpriced_calls INTEGER, no_price_calls INTEGER, failed_calls INTEGER, rejected_calls INTEGER,
    digest TEXT, PRIMARY KEY (started_at, digest)
) WITHOUT ROWID
;
INSERT INTO "_days" VALUES('2026-12-26T00:00:00.000000Z','judge','main','openai','gpt-4o-mini','','USD',1,1000,500,1500,0,0,0,450,0,0,0,0,0,0,0,0,0,0,'14bdee73b16aabe0847de9d9');
INSERT INTO "_days" VALUES('2026-12-26T00:00:00.000000Z','app','main','openai','gpt-4o','shop','USD',1,1000,500,1500,0,0,0,7500,0,0,0,0,0,0,0,0,0,0,'19d94bef5f8f03630a339a44');
INSERT INTO "_days" VALUES('2026-12-26T00:00:00.000000Z','eval','main','openai','gpt-4o-mini','','USD',1,1000,500,1500,0,0,0,450,0,0,0,0,0,0,0,0,0,0,'1c818d8efc41385fe929483b');
CREATE TABLE _jobs (call_id TEXT PRIMARY KEY, due_at TEXT NOT NULL, attempts INTEGER NOT NULL DEFAULT 0);
CREATE TABLE _migrations (name TEXT PRIMARY KEY, applied_at TEXT NOT NULL);
INSERT INTO "_migrations" VALUES('calls','2026-12-26T07:46:09.672734Z');
INSERT INTO "_migrations" VALUES('rollups','2026-12-26T07:46:09.673800Z');
INSERT INTO "_migrations" VALUES('scores','2026-12-26T07:46:09.674589Z');
INSERT INTO "_migrations" VALUES('runs','2026-12-26T07:46:09.674917Z');
INSERT INTO "_migrations" VALUES('access','2026-12-26T07:46:09.675577Z');
CREATE TABLE _prompt_days (
    started_at TEXT, kind TEXT, upstream TEXT, provider TEXT, model TEXT, "key" TEXT, currency TEXT, "prompt_hash" TEXT,
    calls INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, total_tokens INTEGER,
    cache_read_tokens INTEGER, cache_write_tokens INTEGER, reasoning_tokens INTEGER,
    cost_micros INTEGER, cost_picos INTEGER, savings_micros INTEGER, savings_picos INTEGER,
    estimated_calls INTEGER, estimated_micros INTEGER, estimated_picos INTEGER,
    unpriced_calls INTEGER, no_price_calls INTEGER, failed_calls INTEGER, rejected_calls INTEGER,
    digest TEXT, PRIMARY KEY (started_at, digest)
) WITHOUT ROWID
;
INSERT INTO "_prompt_days" VALUES('2026-12-26T00:00:00.000000Z','eval','main','openai','gpt-4o-mini','','USD','9fd16e4c5671',1,1000,500,1500,0,0,0,450,0,0,0,0,0,0,0,0,0,0,'9986baae1ff27f2c1488826d');
INSERT INTO "_prompt_days" VALUES('2026-12-26T00:00:00.000000Z','judge','main','openai','gpt-4o-mini','','USD','9fd16e4c5671',1,1000,500,1500,0,0,0,450,0,0,0,0,0,0,0,0,0,0,'a78f8d7138ba07db7e922860');
INSERT INTO "_prompt_days" VALUES('2026-12-26T00:00:00.000000Z','app','main','openai','gpt-4o','shop','USD','',1,1000,500,1500,0,0,0,7500,0,0,0,0,0,0,0,0,0,0,'c3e41fac7f7f4106cbfadbd2');
CREATE TABLE _quarters (
    started_at TEXT, kind TEXT, upstream TEXT, provider TEXT, model TEXT, "key" TEXT, currency TEXT,
    calls INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, total_tokens INTEGER,
    cache_read_tokens INTEGER, cache_write_tokens INTEGER, reasoning_tokens INTEGER,
    cost_micros INTEGER, cost_picos INTEGER, savings_micros INTEGER, savings_picos INTEGER,
    estimated_calls INTEGER, estimated_micros INTEGER, estimated_picos INTEGER,
    unpriced_calls INTEGER, no_price_calls INTEGER, failed_calls INTEGER, rejected_calls INTEGER,
    digest TEXT, PRIMARY KEY (started_at, digest)
) WITHOUT ROWID
;
INSERT INTO "_quarters" VALUES('2026-12-26T07:45:00.000000Z','judge','main','openai','gpt-4o-mini','','USD',1,1000,500,1500,0,0,0,450,0,0,0,0,0,0,0,0,0,0,'14bdee73b16aabe0847de9d9');
INSERT INTO "_quarters" VALUES('2026-12-26T07:45:00.000000Z','app','main','openai','gpt-4o','shop','USD',1,1000,500,1500,0,0,0,7500,0,0,0,0,0,0,0,0,0,0,'19d94bef5f8f03630a339a44');
INSERT INTO "_quarters" VALUES('2026-12-26T07:45:00.000000Z','eval','main','openai','gpt-4o-mini','','USD',1,1000,500,1500,0,0,0,450,0,0,0,0,0,0,0,0,0,0,'1c818d8efc41385fe929483b');
CREATE TABLE _settlements (
    upstream TEXT, response_id TEXT, seen_at TEXT NOT NULL, result TEXT NOT NULL,
    PRIMARY KEY (upstream, response_id)
);
CREATE TABLE _tag_days (
    started_at TEXT, kind TEXT, upstream TEXT, provider TEXT, model TEXT, "key" TEXT, currency TEXT, "tags" TEXT,
    calls INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, total_tokens INTEGER,
    cache_read_tokens INTEGER, cache_write_tokens INTEGER, reasoning_tokens INTEGER,
    cost_micros INTEGER, cost_picos INTEGER, savings_micros INTEGER, savings_picos INTEGER,
    estimated_calls INTEGER, estimated_micros INTEGER, estimated_picos INTEGER,
    unpriced_calls INTEGER, no_price_calls INTEGER, failed_calls INTEGER, rejected_calls INTEGER,
    digest TEXT, PRIMARY KEY (started_at, digest)
) WITHOUT ROWID
;
INSERT INTO "_tag_days" VALUES('2026-12-26T00:00:00.000000Z','judge','main','openai','gpt-4o-mini','','USD','{}',1,1000,500,1500,0,0,0,450,0,0,0,0,0,0,0,0,0,0,'38b8026361db713ac45291bb');
INSERT INTO "_tag_days" VALUES('2026-12-26T00:00:00.000000Z','app','main','openai','gpt-4o','shop','USD','{"team":"搜索"}',1,1000,500,1500,0,0,0,7500,0,0,0,0,0,0,0,0,0,0,'68d0ec7803eda38d6054cf9a');
INSERT INTO "_tag_days" VALUES('2026-12-26T00:00:00.000000Z','eval','main','openai','gpt-4o-mini','','USD','{}',1,1000,500,1500,0,0,0,450,0,0,0,0,0,0,0,0,0,0,'8575c8e2235445d15aa33bec');
CREATE TABLE _tag_quarters (
    started_at TEXT, kind TEXT, upstream TEXT, provider TEXT, model TEXT, "key" TEXT, currency TEXT, "tags" TEXT,
    calls INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, total_tokens INTEGER,
    cache_read_tokens INTEGER, cache_write_tokens INTEGER, reasoning_tokens INTEGER,
    cost_micros INTEGER, cost_picos INTEGER, savings_micros INTEGER, savings_picos INTEGER,
    estimated_calls INTEGER, estimated_micros INTEGER, estimated_picos INTEGER,
    unpriced_calls INTEGER, no_price_calls INTEGER, failed_calls INTEGER, rejected_calls INTEGER,
    digest TEXT, PRIMARY KEY (started_at, digest)
) WITHOUT ROWID
;
INSERT INTO "_tag_quarters" VALUES('2026-12-26T07:45:00.000000Z','judge','main','openai','gpt-4o-mini','','USD','{}',1,1000,500,1500,0,0,0,450,0,0,0,0,0,0,0,0,0,0,'38b8026361db713ac45291bb');
INSERT INTO "_tag_quarters" VALUES('2026-12-26T07:45:00.000000Z','app','main','openai','gpt-4o','shop','USD','{"team":"搜索"}',1,1000,500,1500,0,0,0,7500,0,0,0,0,0,0,0,0,0,0,'68d0ec7803eda38d6054cf9a');
INSERT INTO "_tag_quarters" VALUES('2026-12-26T07:45:00.000000Z','eval','main','openai','gpt-4o-mini','','USD','{}',1,1000,500,1500,0,0,0,450,0,0,0,0,0,0,0,0,0,0,'8575c8e2235445d15aa33bec');
CREATE TABLE _user_days (
    started_at TEXT, kind TEXT, upstream TEXT, provider TEXT, model TEXT, "key" TEXT, currency TEXT, "user" TEXT,
    calls INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, total_tokens INTEGER,
    cache_read_tokens INTEGER, cache_write_tokens INTEGER, reasoning_tokens INTEGER,
    cost_micros INTEGER, cost_picos INTEGER, savings_micros INTEGER, savings_picos INTEGER,
    estimated_calls INTEGER, estimated_micros INTEGER, estimated_picos INTEGER,
    unpriced_calls INTEGER, no_price_calls INTEGER, failed_calls INTEGER, rejected_calls INTEGER,
    digest TEXT, PRIMARY KEY (started_at, digest)
) WITHOUT ROWID
;
INSERT INTO "_user_days" VALUES('2026-12-26T00:00:00.000000Z','judge','main','openai','gpt-4o-mini','','USD','',1,1000,500,1500,0,0,0,450,0,0,0,0,0,0,0,0,0,0,'2bced1db18eac2fe6042f025');
INSERT INTO "_user_days" VALUES('2026-12-26T00:00:00.000000Z','app','main','openai','gpt-4o','shop','USD','ada',1,1000,500,1500,0,0,0,7500,0,0,0,0,0,0,0,0,0,0,'4228bc0bfa85be2dd564e68a');
INSERT INTO "_user_days" VALUES('2026-12-26T00:00:00.000000Z','eval','main','openai','gpt-4o-mini','','USD','',1,1000,500,1500,0,0,0,450,0,0,0,0,0,0,0,0,0,0,'c0f0782c3e5df2f859fd17f4');
CREATE TABLE calls (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE, started_at TEXT NOT NULL, kind TEXT NOT NULL, api TEXT NOT NULL, endpoint TEXT,
    upstream TEXT, provider TEXT, request_model TEXT, model TEXT, service_tier TEXT, response_id TEXT,
    stream INTEGER NOT NULL, status INTEGER, outcome TEXT NOT NULL, error_code TEXT, finish_reason TEXT,
    flags TEXT NOT NULL,
    prompt_tokens INTEGER, completion_tokens INTEGER, total_tokens INTEGER,
    cache_read_tokens INTEGER, cache_write_tokens INTEGER, reasoning_tokens INTEGER,
    tool_calls INTEGER NOT NULL, tool_names TEXT NOT NULL, native_usage TEXT, usage_source TEXT NOT NULL,
    extra_units TEXT, other_models TEXT, billable INTEGER NOT NULL, provider_charge TEXT, provider_currency TEXT,
    cost TEXT, currency TEXT, cost_source TEXT, cost_lines TEXT NOT NULL, price_version TEXT,
    cache_savings TEXT, first_token_at TEXT, completed_at TEXT, ttft_ms REAL, duration_ms REAL,
    context_window INTEGER, counted_prompt_tokens INTEGER, trimmed TEXT,
    "user" TEXT, session TEXT, "key" TEXT, tags TEXT NOT NULL, prompt_hash TEXT,
    trace_id TEXT, span_id TEXT, parent_call_id TEXT, run_id TEXT, sample_probability REAL,
    forced INTEGER NOT NULL,
    cost_micros INTEGER, cost_picos INTEGER, savings_micros INTEGER, savings_picos INTEGER
);
INSERT INTO "calls" VALUES(1,'066384a25d6b9a9d7344372a168714','2026-12-26T07:46:11.128218Z','app','chat','POST /chat/completions','main','openai','gpt-4o','gpt-4o',NULL,'chatcmpl-1',0,200,'ok',NULL,'stop','[]',1000,500,1500,NULL,NULL,NULL,0,'[]','{"completion_tokens":500,"prompt_tokens":1000,"total_tokens":1500}','reported',NULL,NULL,1,NULL,NULL,'0.0075','USD','table','[{"unit":"input","quantity":1000,"rate":"2.5","per":1000000},{"unit":"output","quantity":500,"rate":"10","per":1000000}]','genai-prices 0.4.0',NULL,NULL,'2026-12-26T07:46:11.148864Z',NULL,20.646,128000,NULL,NULL,'ada',NULL,'shop','{"team":"搜索"}',NULL,NULL,NULL,NULL,NULL,1.0,0,7500,0,NULL,NULL);
INSERT INTO "calls" VALUES(2,'066384a25e20e41538f226bb755b6b','2026-12-26T07:46:11.174628Z','judge','chat','POST /chat/completions','main','openai','gpt-4o-mini','gpt-4o-mini',NULL,'chatcmpl-1',0,200,'ok',NULL,'stop','[]',1000,500,1500,NULL,NULL,NULL,0,'[]','{"completion_tokens":500,"prompt_tokens":1000,"total_tokens":1500}','reported',NULL,NULL,1,NULL,NULL,'0.00045','USD','table','[{"unit":"input","quantity":1000,"rate":"0.15","per":1000000},{"unit":"output","quantity":500,"rate":"0.6","per":1000000}]','genai-prices 0.4.0',NULL,NULL,'2026-12-26T07:46:11.179055Z',NULL,4.427,128000,NULL,NULL,NULL,NULL,NULL,'{}','9fd16e4c5671',NULL,NULL,'066384a25d6b9a9d7344372a168714',NULL,NULL,0,450,0,NULL,NULL);
INSERT INTO "calls" VALUES(3,'066384a279161264f438edd26254d9','2026-12-26T07:46:12.941330Z','eval','chat','POST /chat/completions','main','openai','gpt-4o-mini','gpt-4o-mini',NULL,'chatcmpl-1',0,200,'ok',NULL,'stop','[]',1000,500,1500,NULL,NULL,NULL,0,'[]','{"completion_tokens":500,"prompt_tokens":1000,"total_tokens":1500}','reported',NULL,NULL,1,NULL,NULL,'0.00045','USD','table','[{"unit":"input","quantity":1000,"rate":"0.15","per":1000000},{"unit":"output","quantity":500,"rate":"0.6","per":1000000}]','genai-prices 0.4.0',NULL,NULL,'2026-12-26T07:46:12.951771Z',NULL,10.441,128000,NULL,NULL,NULL,NULL,NULL,'{}','9fd16e4c5671',NULL,NULL,NULL,'066384a27907b35e',NULL,0,450,0,NULL,NULL);
CREATE TABLE keys (
    name TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, models TEXT NOT NULL, tags TEXT NOT NULL,
    admin INTEGER NOT NULL, created_at TEXT NOT NULL, expires_at TEXT, revoked_at TEXT
);
INSERT INTO "keys" VALUES('shop','0a922c6fbc4b21b2d3125edd9e96df776131de107201336af93f4e6138ccf850','[]','{"team":"搜索"}',0,'2026-12-26T07:46:09.678643Z',NULL,NULL);
CREATE TABLE labels (
    call_id TEXT, evaluator TEXT, label TEXT NOT NULL, labelled_at TEXT NOT NULL,
    PRIMARY KEY (call_id, evaluator)
);
INSERT INTO "labels" VALUES('066384a25d6b9a9d7344372a168714','relevancy','fail','2026-12-26T07:46:12.106956Z');
CREATE TABLE run_attempts (
    run_id TEXT, case_id TEXT, repeat INTEGER, verdict TEXT NOT NULL, attempt TEXT NOT NULL,
    PRIMARY KEY (run_id, case_id, repeat)
);
INSERT INTO "run_attempts" VALUES('066384a27907b35e','hello',1,'pass','{"case":"hello","repeat":1,"asked":{"question":"Hello?"},"expected":{},"tags":{},"time":"2026-12-26T07:46:12.940471Z","answer":{"text":"Hello.","tool_calls":[],"refused":false,"status":null,"documents":null,"model":null,"call_id":null,"prompt_tokens":null,"completion_tokens":null,"cost":null,"currency":null,"latency_ms":null},"results":{"relevancy":{"verdict":"pass","score":1.0,"feedback":"yes","reason":null,"metadata":{"judge_reply":"yes"}}},"charges":[{"cost":"0.00045","currency":"USD"}],"unfinished":null,"error":null}');
CREATE TABLE runs (
    id TEXT PRIMARY KEY, started_at TEXT NOT NULL, setup TEXT NOT NULL, status TEXT, report TEXT
);
INSERT INTO "runs" VALUES('066384a27907b35e','2026-12-26T07:46:12.937742Z','{"dataset":"cases.jsonl","dataset_version":"01d46161dc30","dataset_size":1,"model":null,"target":null,"judge":"gpt-4o-mini","evaluators":{"relevancy":"4b46bb2b4ae7"},"repeat":1}','pass','{"run_id":"066384a27907b35e","status":"pass","reasons":[],"to_unblock":[],"threshold":0.9,"dataset":"cases.jsonl","dataset_version":"01d46161dc30","dataset_size":1,"model":null,"target":null,"judge":"gpt-4o-mini","evaluators":{"relevancy":"4b46bb2b4ae7"},"repeat":1,"passed":1,"failed":0,"unscored":0,"pass_rate":1.0,"ci_low":0.2065493117918027,"ci_high":1.0,"probes":0,"probes_refused":0,"refusal_rate":null,"cost":"0.00045","currency":"USD","costs":{"USD":"0.00045"},"unpriced_calls":0,"answers":{"n":1,"cost":null,"currency":null,"median_latency_ms":null},"complete":true,"notes":["The set is too small to show much: 1 of 1 only proves a pass rate of 21% or more."],"stopped_by":null,"credentials":{"keys_set":[],"keys_not_set":["OPENAI_API_KEY","ANTHROPIC_API_KEY","DASHSCOPE_API_KEY","DEEPSEEK_API_KEY","MOONSHOT_API_KEY","ZHIPUAI_API_KEY","GOOGLE_API_KEY"],"local_servers":null},"comparison":null}');
CREATE TABLE scores (
    call_id TEXT, evaluator TEXT, evaluator_version TEXT, verdict TEXT NOT NULL, score REAL,
    feedback TEXT NOT NULL, reason TEXT, judge_model TEXT, context_source TEXT, metadata TEXT NOT NULL,
    created_at TEXT NOT NULL,
    PRIMARY KEY (call_id, evaluator, evaluator_version)
);
INSERT INTO "scores" VALUES('066384a25d6b9a9d7344372a168714','relevancy','4b46bb2b4ae7','pass',1.0,'yes',NULL,'gpt-4o-mini','none','{"judge_reply":"yes"}','2026-12-26T07:46:11.179641Z');
CREATE TABLE transcripts (call_id TEXT PRIMARY KEY, started_at TEXT NOT NULL, transcript TEXT NOT NULL);
INSERT INTO "transcripts" VALUES('066384a25d6b9a9d7344372a168714','2026-12-26T07:46:11.128218Z','{"messages":[{"role":"user","text":"Hello"}],"answer":"Hello there","expectations":{},"to_judge":true}');
CREATE INDEX calls_by_time ON calls (started_at);
CREATE INDEX calls_sampled ON calls (started_at) WHERE substr(started_at, 26, 1) = '0';
CREATE INDEX calls_by_response ON calls (response_id) WHERE api = 'responses';
CREATE INDEX transcripts_by_time ON transcripts (started_at);
CREATE INDEX _jobs_by_due ON _jobs (due_at);
CREATE INDEX scores_by_time ON scores (created_at);
CREATE INDEX _cap_holds_by_account ON _cap_holds (scope, period, who)
;
COMMIT;
