/** The parts of the admin API's answers that the dashboard reads. /openapi.json describes them in full. */
declare namespace Api {
  type Caller = { name: string; access: 'full' | 'read-only' | 'links' | 'consumers' };
  type ConsumerKey = {
    id: string;
    prefix: string;
    createdAt: string;
    expireTime: string | null;
    lastUsedAt: string | null;
  };
  type Consumer = {
    name: string;
    plan: string | null;
    planWarning?: string;
    claims: Record<string, unknown>;
    enabled: boolean;
    createdAt: string;
    keyCount: number;
    keys?: ConsumerKey[];
  };
  type ConsumerPage = { consumers: Consumer[]; total: number };
  type KeyImportReport = {
    imported: number;
    existing: number;
    failed: number;
    ignoredColumns: string[];
    planWarnings?: string[];
    errors: { row: number; error: string }[];
  };
  type UsageRow = { day: string; route: string; requests: number; refused: number; cost: number };
  type UsageReport = { from: string; to: string; rows: UsageRow[] };
  type Failure = { message?: string; field?: string; rule?: string; values?: Record<string, string> };

  type Traffic = { requests: number; errors: number; refusals: number; latency: number[] };
  type Dependency = { place: string; up: boolean; shared: boolean; error: string | null };
  type Node = {
    id: string;
    host: string;
    address: string;
    version: string;
    startedAt: string;
    configuration: string;
    sharedRoutesVersion: number;
    routes: number;
    lastReloadFailed: boolean;
    drains: string | null;
  };
  type Verdict = { time: string; applied: boolean; needsRestart: string[]; problems: unknown[]; message: string };
  type Readings = {
    limit?: number;
    in_flight?: number;
    latency_seconds?: number;
    admitted_share?: number;
    ceiling?: number;
    shedding?: number;
    dry_run?: number;
  };
  type Overview = {
    time: string;
    node: Node;
    traffic: Traffic;
    latencyBounds: number[];
    connections: number;
    redis: Dependency | null;
    onRedisFailure: 'local' | 'allow' | 'deny' | null;
    database: Dependency | null;
    lastReload: Verdict | null;
    adaptive: Record<string, Readings>;
  };

  type Route = {
    id: string;
    uri: string;
    predicates: string[];
    filters: string[];
    limiters: string[];
    shared: boolean;
    traffic: Traffic;
  };
  type RoutePage = { total: number; routes: Route[] };
  type Explanation = {
    passedOver: [string, string][];
    morePassedOver: number;
    route: { id: string; uri: string; variables: [string, string][]; filters: string[] } | null;
    shares: { route: string; group: string; share: number }[];
    notes: string[];
    calls: { method: string; url: string; headers: string[] }[];
    status: number | null;
    assumedStatus: number;
    reason: string | null;
    headers: string[];
    body?: string;
  };

  type Missing = 'redis' | 'database';
  type Refused = {
    key: string;
    shared: boolean;
    limiter: string;
    limit: string;
    count: number;
    firstMinute: string;
    lastMinute: string;
  };
  type MostRefused = { total: number; mostRefused: Refused[]; trimmed: boolean; missing: Missing[] };
  type LimitState = {
    id: string;
    kind: string;
    routes: string[];
    key: string;
    shared: boolean;
    limit: string;
    plan: string | null;
    planKnown: boolean;
    used: number | null;
    state: 'open' | 'unlimited' | 'grace' | 'wouldRefuse' | 'refusing' | 'banned' | 'unknown';
    capacity: number | null;
    remaining: number | null;
    store: string;
    since: string | null;
    until: string | null;
  };
  type MatchedBy = 'address' | 'network' | 'apiKey' | 'name' | 'requestId' | 'key' | 'nobody';
  type ClientReport = {
    matchedBy: MatchedBy;
    keys: string[];
    keyProblem: string | null;
    refused: boolean;
    limits: LimitState[];
    moreLimits: number;
    unreadLimiters: { id: string; countsBy: string }[];
    bans: Ban[];
    refusals: { minute: string; limiter: string; limit: string; key: string; count: number }[];
    requests: {
      id: string;
      time: string;
      route: string | null;
      reason: string;
      address: string;
      principal: string | null;
    }[];
    missing: Missing[];
  };
  type Ban = { key: string; limiter: string | null; since: string | null; until: string; reason: string };
  type Banned = { key: string; until: string; matchedBy: MatchedBy; keptLonger: boolean; everyNode: boolean };
  type Breaker = {
    name: string;
    state: 'closed' | 'half-open' | 'open';
    forced: 'auto' | 'open' | 'closed';
    calls: number;
    failures: number;
    slow: number;
    opened?: { cause: string; time: string; until: string };
  };

  type Instance = {
    uri: string;
    weight: number;
    metadata: Record<string, string>;
    health: 'healthy' | 'returning' | 'unconfirmed' | 'failing' | 'ejected' | 'down';
    drained: boolean;
    inFlight: number;
    requests: number;
    /** The page works it out. */
    rate?: number;
    causes: Record<string, number>;
    serverErrors: number;
    abandoned: number;
    latencyMs: number | null;
    lastAnswer: string | null;
    lastFailure: string | null;
  };
  type Balanced = {
    name: string;
    source: string;
    error: string | null;
    hint: string | null;
    balance: string;
    instances: Instance[];
  };
  type Drain = { service: string; instance: string; time: string; by: string; listed: boolean };
  type DrainOutcome = {
    instance: string;
    drained: boolean;
    remaining: number;
    remainingFailing: number;
    everyNode: boolean;
    confirmed: number | null;
    unconfirmed: string[];
    alone: boolean;
    notStoredIn: ('disk' | 'redis' | 'database')[];
  };
  type Shard = { service: string; replicas: string | null; requests: number; inFlight: number; disagreements: number };
  type Sharded = {
    name: string;
    sharding: string;
    shards: Shard[];
    hotKeys: { key: string; shard: string; requests: number }[];
  };

  type LoggedRequest = {
    time: string;
    requestId: string;
    client: string;
    principal?: string;
    method: string;
    path: string;
    route?: string;
    status: number;
    durationMs: number;
    upstream?: string;
    upstreamStatus?: number;
    grpcStatus?: number;
    earlierAttempts?: { upstream: string; status?: number; cause?: string }[];
    reason?: string;
    cause?: string;
    fallback?: string;
    refused?: { limiter: string; limit: string; dryRun?: boolean };
  };
  type TailPage = { watch: string; requests: LoggedRequest[]; dropped: number };

  type Variant = { name: string; longUrl: string; weight: number };
  type Link = {
    shortCode: string;
    shortUrl: string;
    longUrl: string;
    domain: string | null;
    enabled: boolean;
    status: 'active' | 'disabled' | 'review' | 'expired' | 'usedUp' | 'blocked' | 'partlyBlocked';
    version: string;
    shared?: boolean;
    externalId: string | null;
    createdAt: string;
    expireTime: string | null;
    clicks: number;
    title?: string;
    tags?: string[];
    variants?: Variant[];
    maxVisits?: number | null;
    visitsUsed?: number;
    redirectStatus?: number;
    forwardQuery?: boolean;
    interstitial?: boolean;
  };
  type LinkPage = { links: Link[]; nextCursor: string | null };
  type Figures = { pv: number; uv: number; ipCount: number; bots: number; conversions: number; byMonth?: boolean };
  type Day = Figures & { date: string };
  type Breakdown = Figures & {
    devices: Record<'desktop' | 'mobile' | 'tablet' | 'other', number>;
    referrers: Record<string, number>;
    variants: Record<string, { pv: number; uv: number; conversions: number }>;
    comparison?: Comparison;
  };
  type VariantResult = Breakdown['variants'][string] & {
    name: string;
    weight: number;
    conversionRate: number | null;
    pValue: number | null;
    behind: boolean;
  };
  type Comparison = {
    verdict: 'tooLittleData' | 'repeatedConversions' | 'noClearDifference' | 'someBehind' | 'winner';
    leader: string | null;
    differentStarts: boolean;
    minVisitors: number;
    minConversions: number;
    variants: VariantResult[];
  };
  type LinkStats = Breakdown & { timezone: string; total: Breakdown & { importedClicks: number } };
  type TopLink = Figures & Pick<Link, 'shortCode' | 'shortUrl' | 'longUrl' | 'domain'> & { title: string };
  type Campaign = Breakdown & {
    from: string | null;
    to: string | null;
    timezone: string;
    links: number;
    linksClicked: number;
    trend: Day[];
    topLinks: TopLink[];
  };
  type BulkReport = Record<'matched' | 'changed' | 'unchanged' | 'missing' | 'failed', number> & {
    errors: (Failure & { shortCode: string })[];
  };
  type RowError = { row: number; error: string } & Pick<Failure, 'rule' | 'values'>;
  type ImportReport = {
    id: number | null;
    name: string | null;
    tag: string | null;
    startedAt: string;
    state: 'unfinished' | 'done' | 'stopped' | 'undoing' | 'undone';
    progress: number;
    imported: number;
    existing: number;
    failed: number;
    unrouted: number;
    kept: number | null;
    columns: Record<string, ImportField | 'ignore'>;
    errors: RowError[];
  };
  type ImportField =
    | 'longUrl'
    | 'shortCode'
    | 'customLinks'
    | 'shortUrl'
    | 'domain'
    | 'title'
    | 'tags'
    | 'createdAt'
    | 'expireTime'
    | 'state'
    | 'maxVisits'
    | 'visitsUsed'
    | 'externalId'
    | 'redirectStatus'
    | 'forwardQuery'
    | 'interstitial'
    | 'variants'
    | 'reusable'
    | 'clicks'
    | 'ignoreCase';
  type PreviewRow = { row: number; cells: string[]; exists: boolean; error: RowError | null };
  type ImportPreview = {
    columns: { name: string; field: ImportField | null; isResult: boolean }[];
    rows: PreviewRow[];
    problem: string | null;
    worksheets: string[];
    worksheet: string | null;
  };
  type ImportUndone = { deleted: number; visited: number; edited: number };
}
