SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.gateway_nodes (
    node bigint NOT NULL,
    seen_at bigint NOT NULL,
    description text NOT NULL
);
CREATE TABLE public.gateway_settings (
    name text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    content bytea NOT NULL
);
CREATE TABLE public.id_counters (
    name text NOT NULL COLLATE pg_catalog."C",
    next_id bigint NOT NULL
);
CREATE TABLE public.link_changes (
    serial_no bigint NOT NULL,
    stamp bigint NOT NULL,
    "time" bigint NOT NULL,
    settles bigint,
    link_names text NOT NULL
);
CREATE TABLE public.link_claims (
    claim bytea NOT NULL,
    code text NOT NULL COLLATE pg_catalog."C",
    link_id bigint NOT NULL
);
CREATE TABLE public.link_clicks (
    link_id bigint NOT NULL,
    number bigint NOT NULL,
    code text NOT NULL COLLATE pg_catalog."C",
    "time" bigint NOT NULL,
    address text NOT NULL,
    user_agent text NOT NULL,
    referrer text NOT NULL,
    device text NOT NULL
);
CREATE TABLE public.link_days (
    day bigint NOT NULL,
    link_id bigint NOT NULL,
    writer bigint NOT NULL,
    code text NOT NULL COLLATE pg_catalog."C",
    batch bigint NOT NULL,
    pv bigint NOT NULL,
    tally bytea NOT NULL
);
CREATE TABLE public.link_tags (
    tag text NOT NULL COLLATE pg_catalog."C",
    link_id bigint NOT NULL,
    code text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.link_words (
    word text NOT NULL COLLATE pg_catalog."C",
    link_id bigint NOT NULL,
    code text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.links (
    id bigint NOT NULL,
    code text NOT NULL COLLATE pg_catalog."C",
    domain text NOT NULL COLLATE pg_catalog."C",
    url text NOT NULL COLLATE pg_catalog."C",
    url_hash bigint NOT NULL,
    state bigint NOT NULL,
    version bigint NOT NULL,
    created_at bigint NOT NULL,
    expires_at bigint,
    visits_used bigint NOT NULL,
    earlier_clicks bigint NOT NULL,
    external_id text,
    reuse_key bytea,
    options text NOT NULL
);
INSERT INTO public.gateway_settings VALUES ('schema', 1, '\x');
INSERT INTO public.gateway_settings VALUES ('secret', 1, '\xdc2f84781477ecdb166e378b0d71febe1df56fbdc62d371b62a5a1fb4e0ee107');
INSERT INTO public.gateway_settings VALUES ('identity', 1, '\xc6c622573f8263b8aadef33caadfb665366b5eddd03a77385f4484e47119a63e');
INSERT INTO public.gateway_settings VALUES ('routes', 1, '\x5b0a20207b0a202020202266696c74657273223a205b0a20202020202022526573706f6e643d3230302c20736861726564220a202020205d2c0a20202020226964223a202268656c6c6f222c0a202020202270726564696361746573223a205b0a20202020202022506174683d2f68656c6c6f220a202020205d2c0a2020202022757269223a20226e6f3a2f2f6f70220a20207d0a5d');
INSERT INTO public.id_counters VALUES ('links', 10);
INSERT INTO public.id_counters VALUES ('key order', 2001);
INSERT INTO public.id_counters VALUES ('snowflake 0 7', 63207391521);
INSERT INTO public.link_changes VALUES (1, -5702358522538635850, 1798896991333, NULL, 'GhPvI34');
INSERT INTO public.link_changes VALUES (2, -3155509589110508220, 1798896991334, 1, 'GhPvI34');
INSERT INTO public.link_changes VALUES (3, 3735541736512059134, 1798896991336, NULL, 'Sale');
INSERT INTO public.link_changes VALUES (4, -7255057647480981693, 1798896991337, 3, 'Sale');
INSERT INTO public.link_changes VALUES (5, -1702957904456216680, 1798896991338, NULL, 'sale');
INSERT INTO public.link_changes VALUES (6, -4212489590171161447, 1798896991338, 5, 'sale');
INSERT INTO public.link_changes VALUES (7, -8436731069695978473, 1798896991339, NULL, 'split');
INSERT INTO public.link_changes VALUES (8, 3751383919246010672, 1798896991340, 7, 'split');
INSERT INTO public.link_changes VALUES (9, 285943231824735529, 1798896991341, NULL, 'go.example.com/Sale');
INSERT INTO public.link_changes VALUES (10, 5042161416518117968, 1798896991341, 9, 'go.example.com/Sale');
INSERT INTO public.link_changes VALUES (11, 2063365743585710483, 1798896991342, NULL, 'page');
INSERT INTO public.link_changes VALUES (12, -3121224025980571817, 1798896991343, 11, 'page');
INSERT INTO public.link_changes VALUES (13, -1539484800730984771, 1798896991344, NULL, 'off');
INSERT INTO public.link_changes VALUES (14, 3774609534370695098, 1798896991344, 13, 'off');
INSERT INTO public.link_changes VALUES (15, 6627320321755359122, 1798896991345, NULL, 'gone');
INSERT INTO public.link_changes VALUES (16, -3538829429303531757, 1798896991345, 15, 'gone');
INSERT INTO public.link_changes VALUES (17, 1693292618240558525, 1798896991346, NULL, 'held');
INSERT INTO public.link_changes VALUES (18, 4401661769868487603, 1798896991347, 17, 'held');
INSERT INTO public.link_changes VALUES (19, -2645142756890811265, 1798896991349, NULL, 'old');
INSERT INTO public.link_changes VALUES (20, -2259047192521530971, 1798896991349, 19, 'old');
INSERT INTO public.link_changes VALUES (21, -8504468105829388210, 1798896991351, NULL, 'off');
INSERT INTO public.link_changes VALUES (22, 488882272389899413, 1798896991352, 21, 'off');
INSERT INTO public.link_changes VALUES (23, -6306348068166802694, 1798896991354, NULL, 'gone');
INSERT INTO public.link_changes VALUES (24, 8185727428001504605, 1798896991355, 23, 'gone');
INSERT INTO public.link_claims VALUES ('\xc4d10842f4c39f585b9771dbd68690c9', 'GhPvI34', 1);
INSERT INTO public.link_claims VALUES ('\xe6b28fda5bb438ba7735c8a94f0d8256', 'Sale', 2);
INSERT INTO public.link_clicks VALUES (2, 1886280211609070230, 'Sale', 1798896991356, '203.0.113.1', 'Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0', 'https://news.example.org/a', 'desktop');
INSERT INTO public.link_clicks VALUES (2, 1886280211610118807, 'Sale', 1798896991357, '203.0.113.2', 'Mozilla/5.0 (iPhone; CPU iPhone OS 17_0 like Mac OS X) Mobile/15E148 Safari/604.1', '', 'mobile');
INSERT INTO public.link_clicks VALUES (3, 1886280211612215960, 'sale', 1798896991359, '203.0.113.1', 'Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0', '', 'desktop');
INSERT INTO public.link_clicks VALUES (4, 1886280211614313114, 'split', 1798896991361, '203.0.113.0', 'Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0', '', 'desktop');
INSERT INTO public.link_clicks VALUES (4, 1886280211615361691, 'split', 1798896991362, '203.0.113.1', 'Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0', '', 'desktop');
INSERT INTO public.link_clicks VALUES (4, 1886280211615361692, 'split', 1798896991362, '203.0.113.2', 'Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0', '', 'desktop');
INSERT INTO public.link_clicks VALUES (4, 1886280211615361693, 'split', 1798896991362, '203.0.113.3', 'Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0', '', 'desktop');
INSERT INTO public.link_clicks VALUES (10, 1886280211613264537, 'old', 1798896991360, '203.0.113.1', 'Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0', '', 'desktop');
INSERT INTO public.link_clicks VALUES (2, 1886280211777174041, 'Sale', 1798896991517, '203.0.113.1', 'Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0', '', 'desktop');
INSERT INTO public.link_days VALUES (20270102, 2, 116840661560298, 'Sale', 2, 2, '\x0101000001000002a043a62dec7ec65d000253ff87411f94a3f901106e6577732e6578616d706c652e6f7267010000');
INSERT INTO public.link_days VALUES (20270102, 3, 116840661560298, 'sale', 2, 1, '\x0100000000000001a043a62d000153ff8741000000');
INSERT INTO public.link_days VALUES (20270102, 4, 116840661560298, 'split', 2, 4, '\x0400000000010004a043a62d7c9350589b93a1b7acba5fce000453ff87418b6ecd8bb8fd79f31f94a3f9000001016104010004a043a62d7c9350589b93a1b7acba5fce');
INSERT INTO public.link_days VALUES (20270102, 10, 116840661560298, 'old', 2, 1, '\x0100000000000001a043a62d000153ff8741000000');
INSERT INTO public.link_days VALUES (20270102, 2, 50518211341929, 'Sale', 2, 1, '\x0100000000000001a043a62d000153ff8741000000');
INSERT INTO public.link_tags VALUES ('春', 2, 'Sale');
INSERT INTO public.link_tags VALUES ('spring', 2, 'Sale');
INSERT INTO public.link_words VALUES ('com', 1, 'GhPvI34');
INSERT INTO public.link_words VALUES ('example', 1, 'GhPvI34');
INSERT INTO public.link_words VALUES ('reused', 1, 'GhPvI34');
INSERT INTO public.link_words VALUES ('1', 2, 'Sale');
INSERT INTO public.link_words VALUES ('20', 2, 'Sale');
INSERT INTO public.link_words VALUES ('a', 2, 'Sale');
INSERT INTO public.link_words VALUES ('b', 2, 'Sale');
INSERT INTO public.link_words VALUES ('com', 2, 'Sale');
INSERT INTO public.link_words VALUES ('example', 2, 'Sale');
INSERT INTO public.link_words VALUES ('größe', 2, 'Sale');
INSERT INTO public.link_words VALUES ('it', 2, 'Sale');
INSERT INTO public.link_words VALUES ('s', 2, 'Sale');
INSERT INTO public.link_words VALUES ('sale', 2, 'Sale');
INSERT INTO public.link_words VALUES ('top', 2, 'Sale');
INSERT INTO public.link_words VALUES ('春', 2, 'Sale');
INSERT INTO public.link_words VALUES ('1', 3, 'sale');
INSERT INTO public.link_words VALUES ('com', 3, 'sale');
INSERT INTO public.link_words VALUES ('example', 3, 'sale');
INSERT INTO public.link_words VALUES ('limited', 3, 'sale');
INSERT INTO public.link_words VALUES ('com', 4, 'split');
INSERT INTO public.link_words VALUES ('example', 4, 'split');
INSERT INTO public.link_words VALUES ('split', 4, 'split');
INSERT INTO public.link_words VALUES ('com', 5, 'Sale');
INSERT INTO public.link_words VALUES ('elsewhere', 5, 'Sale');
INSERT INTO public.link_words VALUES ('example', 5, 'Sale');
INSERT INTO public.link_words VALUES ('com', 6, 'page');
INSERT INTO public.link_words VALUES ('example', 6, 'page');
INSERT INTO public.link_words VALUES ('page', 6, 'page');
INSERT INTO public.link_words VALUES ('com', 9, 'held');
INSERT INTO public.link_words VALUES ('example', 9, 'held');
INSERT INTO public.link_words VALUES ('held', 9, 'held');
INSERT INTO public.link_words VALUES ('com', 10, 'old');
INSERT INTO public.link_words VALUES ('example', 10, 'old');
INSERT INTO public.link_words VALUES ('old', 10, 'old');
INSERT INTO public.link_words VALUES ('com', 7, 'off');
INSERT INTO public.link_words VALUES ('example', 7, 'off');
INSERT INTO public.link_words VALUES ('off', 7, 'off');
INSERT INTO public.links VALUES (1, 'GhPvI34', '', 'https://example.com/reused', 70528253748980, 0, 0, 1798896991331, NULL, 0, 0, NULL, '\xc4d10842f4c39f585b9771dbd68690c9', '{}');
INSERT INTO public.links VALUES (2, 'Sale', '', 'https://example.com/sale?a=1&b=%20#top', 83408276719544, 0, 0, 1798896991335, 32472144000000, 0, 0, 'order-1', NULL, '{"title":"Größe 🙂 it''s \\ \"春\"","tags":["春","spring"],"redirectStatus":307,"forwardQuery":true}');
INSERT INTO public.links VALUES (4, 'split', '', 'https://example.com/split', 41528745923308, 0, 0, 1798896991339, NULL, 0, 0, NULL, NULL, '{"variants":[{"name":"a","longUrl":"https://example.com/a","weight":3},{"name":"b","longUrl":"https://example.com/b","weight":1}]}');
INSERT INTO public.links VALUES (5, 'Sale', 'go.example.com', 'https://example.com/elsewhere', 28065409567975, 0, 0, 1798896991340, NULL, 0, 0, NULL, NULL, '{}');
INSERT INTO public.links VALUES (6, 'page', '', 'https://example.com/page', 126197531541690, 0, 0, 1798896991342, NULL, 0, 0, NULL, NULL, '{"interstitial":true}');
INSERT INTO public.links VALUES (9, 'held', '', 'https://example.com/held', 28834738289732, 2, 0, 1798896991346, NULL, 0, 0, NULL, NULL, '{}');
INSERT INTO public.links VALUES (10, 'old', '', 'https://example.com/old', 87285321163980, 0, 0, 1580702706000, NULL, 0, 1200, NULL, NULL, '{}');
INSERT INTO public.links VALUES (7, 'off', '', 'https://example.com/off', 19570306135329, 1, 1, 1798896991343, NULL, 0, 0, NULL, NULL, '{}');
INSERT INTO public.links VALUES (8, 'gone', '', '', 137416885438935, 3, 1, 1798896991344, NULL, 0, 0, NULL, NULL, '{}');
INSERT INTO public.links VALUES (3, 'sale', '', 'https://example.com/limited', 45160923402491, 0, 0, 1798896991337, NULL, 1, 0, NULL, NULL, '{"title":"=1+1","maxVisits":2}');
ALTER TABLE ONLY public.gateway_nodes
    ADD CONSTRAINT gateway_nodes_pkey PRIMARY KEY (node);
ALTER TABLE ONLY public.gateway_settings
    ADD CONSTRAINT gateway_settings_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.id_counters
    ADD CONSTRAINT id_counters_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.link_changes
    ADD CONSTRAINT link_changes_pkey PRIMARY KEY (serial_no);
ALTER TABLE ONLY public.link_claims
    ADD CONSTRAINT link_claims_pkey PRIMARY KEY (claim);
ALTER TABLE ONLY public.link_clicks
    ADD CONSTRAINT link_clicks_pkey PRIMARY KEY (code, link_id, number);
ALTER TABLE ONLY public.link_days
    ADD CONSTRAINT link_days_pkey PRIMARY KEY (code, day, writer, link_id);
ALTER TABLE ONLY public.link_tags
    ADD CONSTRAINT link_tags_pkey PRIMARY KEY (tag, link_id, code);
ALTER TABLE ONLY public.link_words
    ADD CONSTRAINT link_words_pkey PRIMARY KEY (word, link_id, code);
ALTER TABLE ONLY public.links
    ADD CONSTRAINT links_pkey PRIMARY KEY (code, domain);
CREATE INDEX link_clicks_by_time ON public.link_clicks USING btree ("time");
CREATE INDEX link_days_by_day ON public.link_days USING btree (day);
CREATE INDEX link_days_by_link ON public.link_days USING btree (link_id);
CREATE INDEX links_by_id ON public.links USING btree (id);
CREATE INDEX links_by_url ON public.links USING btree (url_hash);
