/** What loggers and proxies call each field, in lower case, the likeliest first. */
export const USUAL_NAMES: Readonly<Record<'key' | 'time' | 'op', readonly string[]>> = {
  key: [
    ...['key', 'cachekey', 'cache_key', 'cache.key', 'req.originalurl', 'originalurl', 'req.url', 'url'],
    ...['request_uri', 'request.uri', 'request.url', 'httprequest.requesturl', 'url.original', 'http.url'],
    ...['http.target', 'clientrequesturi', 'requestpath', 'request', 'uri', 'url.path', 'path'],
  ],
  time: [
    ...['time', 'timestamp', '@timestamp', 'ts', 'msec', 'time_iso8601', 'time_local', 'start_time'],
    ...['edgestarttimestamp', 'datetime', 'date'],
  ],
  op: [
    ...['op', 'operation', 'method', 'req.method', 'request_method', 'request.method', 'http.method'],
    ...['httprequest.requestmethod', 'http.request.method', 'clientrequestmethod', 'requestmethod'],
    ...['command', 'cmd', 'action', 'event', 'type'],
  ],
}

export const fold = (name: string): string => name.normalize('NFKC').trim().toLowerCase()
