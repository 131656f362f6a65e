import { hasSubscribers } from 'node:diagnostics_channel'
import { readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { context, SpanStatusCode } from '@opentelemetry/api'
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-base'
import { instrument } from '@tiercel/adapters/opentelemetry'
import { registerMetrics } from '@tiercel/adapters/prometheus'
import { promtool } from '@tiercel/testbed'
import { Registry } from 'prom-client'
import { expect, onTestFinished, test } from 'vitest'
import { eventually, useFleet } from '../../core/test/support/fleet.js'
import { gate } from '../../core/test/support/source.js'

const fleet = useFleet()
const loader = (key) => (key === 'secret-bad' ? JSON.parse(key) : 1)

async function use(a, b) {
  await a.get('secret')
  await b.get('secret')
  await b.get('secret')
  await a.invalidate('secret')
  await eventually(() => expect(b.peek('secret')).toBeUndefined())
  await b.get('secret-bad').catch(() => {})
}

test('Prometheus gets well-formed metrics that name no key, from several instances in one registry', async () => {
  const registry = new Registry()
  const [a, b] = await fleet.caches(2, 'odd "name"\n', { loader })
  const { relay, tiercel } = await fleet.relayed({ namespace: 'other' })
  const stops = [b.tiercel, tiercel].map((instance) => registerMetrics(instance, { registry }))
  await use(a, b)
  relay.cut()
  await tiercel.cache('rows', {}).invalidate(1)
  const text = await registry.metrics()
  const labels = `fleet="${fleet.namespace}",cache="odd \\"name\\"\\n"`
  for (const line of [
    `tiercel_requests_total{${labels},result="local"} 1`,
    `tiercel_requests_total{${labels},result="redis"} 1`,
    `tiercel_load_failures_total{${labels}} 1`,
    `tiercel_load_duration_seconds_count{${labels}} 2`,
    'tiercel_breaker_open{fleet="other"} 1',
    'tiercel_outbox_size{fleet="other"} 1',
  ]) {
    expect(text).toContain(line)
  }
  expect(text).not.toContain('secret')
  expect(await promtool(['check', 'metrics'], { input: text })).toBe('')
  for (const stop of stops) stop()
  expect(hasSubscribers('tracing:tiercel:load:start')).toBe(false)
})

test('loads in flight, their limit, the queue and its wait are reported', async () => {
  const registry = new Registry()
  const { opened, open } = gate()
  const [cache] = await fleet.caches(1, 'rows', { maxConcurrentLoads: 2, loader: () => opened })
  cache.tiercel.cache('unlimited', { maxConcurrentLoads: Number.POSITIVE_INFINITY, loader })
  onTestFinished(registerMetrics(cache.tiercel, { registry }))
  const values = (...names) =>
    Promise.all(
      names.map(async (name) => {
        const { values } = await registry.getSingleMetric(`tiercel_${name}`).get()
        return Object.fromEntries(values.map(({ labels, value }) => [labels.cache, value]))
      }),
    )

  const reads = Promise.all([1, 2, 3, 4, 5].map((key) => cache.get(key)))
  await eventually(async () =>
    expect(await values('active_loads', 'queued_loads', 'load_limit')).toEqual([
      { rows: 2, unlimited: 0 },
      { rows: 3, unlimited: 0 },
      { rows: 2 },
    ]),
  )
  open()
  await reads
  const after = await values('active_loads', 'queued_loads', 'delayed_loads_total', 'load_wait_seconds_total')
  expect(after.map(({ rows }) => rows)).toEqual([0, 0, 3, cache.stats().totalQueueMs / 1000])
  expect(after[3].rows).toBeGreaterThan(0)
})

test('shadow reads and invalidations are reported, with tags under no cache', async () => {
  const [a, b] = await fleet.caches(2, 'rows', { loader, mode: 'shadow' })
  const [sender, receiver] = [a, b].map(({ tiercel }) => {
    const registry = new Registry()
    onTestFinished(registerMetrics(tiercel, { registry }))
    return async (name) => {
      const { values } = await registry.getSingleMetric(`tiercel_${name}_total`).get()
      return Object.fromEntries(values.map(({ labels, value }) => [labels.cache, value]))
    }
  })
  for (let read = 0; read < 3; read++) await b.get(1)
  await a.invalidateMany([1, 2])
  await a.tiercel.invalidateTag('sale')
  await eventually(async () => expect(await receiver('invalidations_received')).toEqual({ rows: 2, '': 1 }))
  expect(await sender('invalidations_sent')).toEqual({ rows: 2, '': 1 })
  expect((await receiver('invalidations_arrival_seconds')).rows).toBe(b.stats().totalArrivalMs / 1000)
  const shadow = await Promise.all(
    ['requests', 'hits', 'stale_reads'].map((name) => receiver(`shadow_${name}`)),
  )
  expect(shadow).toEqual([{ rows: 3 }, { rows: 2 }, { rows: 0 }])
})

test('the ESM and CommonJS builds share a registry, and a load is timed once', async () => {
  const commonJs = createRequire(import.meta.url)('../dist/cjs/prometheus/index.js')
  const registry = new Registry()
  const [a, b] = await fleet.caches(2, 'rows', { loader })
  onTestFinished(registerMetrics(a.tiercel, { registry }))
  onTestFinished(commonJs.registerMetrics(b.tiercel, { registry }))
  await Promise.all([a.get(1), b.get(2)])
  const text = await registry.metrics()
  for (const name of ['loads_total', 'load_duration_seconds_count'])
    expect(text).toContain(`tiercel_${name}{fleet="${fleet.namespace}",cache="rows"} 2`)
})

test('OpenTelemetry gets metrics, and spans under the request that started the load', async () => {
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable())
  onTestFinished(() => context.disable())
  const reader = new (class extends MetricReader {
    async onForceFlush() {}
    async onShutdown() {}
  })()
  const exporter = new InMemorySpanExporter()
  const tracerProvider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] })
  const [a, b] = await fleet.caches(2, 'rows', { loader })
  onTestFinished(
    instrument(b.tiercel, { tracerProvider, meterProvider: new MeterProvider({ readers: [reader] }) }),
  )
  const request = await tracerProvider
    .getTracer('app')
    .startActiveSpan('request', (span) => use(a, b).then(() => span.spanContext()))

  const spans = exporter.getFinishedSpans()
  const loads = spans
    .filter(({ name }) => name === 'load rows')
    .map((span) => [span.parentSpanContext.spanId, span.status.code])
  expect(loads).toEqual([SpanStatusCode.UNSET, SpanStatusCode.ERROR].map((code) => [request.spanId, code]))
  expect(spans.map(({ name }) => name)).toEqual(
    expect.arrayContaining(['redis mget', 'redis claim', 'redis broadcast']),
  )
  expect(JSON.stringify(spans.map(({ attributes, status }) => [attributes, status]))).not.toContain('secret')
  const { metrics } = (await reader.collect()).resourceMetrics.scopeMetrics[0]
  const values = (name) =>
    metrics.find(({ descriptor }) => descriptor.name === name).dataPoints.map(({ value }) => value)
  expect([values('tiercel.requests'), values('tiercel.load.duration')]).toMatchObject([
    [1, 1, 0, 1],
    [{ count: 2 }],
  ])
})

const monitoring = (file) => readFileSync(new URL(`../monitoring/${file}`, import.meta.url), 'utf8')
const rules = monitoring('alerts.yml')
/** For each alert, a series while all is well, and then while it is not. */
const TROUBLE = {
  TiercelDegraded: ['degraded', '0x30 1x10'],
  TiercelInvalidationsStuck: ['outbox_age_seconds', '5x30 40x10'],
  TiercelStaleEntries: ['stale_entries_total', '3x30 4+1x10'],
  TiercelLoadsFailing: ['load_failures_total', '0+1x30 50+20x10'],
  TiercelSourceLoadRising: ['loaded_keys_total', '0+6000x30 240000+60000x10'],
  TiercelLoadsPilingUp: ['active_loads', '20x30 80x10'],
  TiercelLoadLimitReached: ['queued_loads', '0x27 5x13'],
  TiercelLoadsWaiting: ['load_wait_seconds_total', '0+1x30 80+50x10'],
  TiercelSheddingLoads: ['shed_loads_total', '0x30 1+1x10'],
  TiercelWriteBehindLagging: ['write_behind_lag_seconds', '1x30 90x10'],
  TiercelWritesSetAside: ['write_behind_set_aside', '0x30 1x10'],
  TiercelFeedLagging: ['feed_lag_seconds', '1x30 20x10'],
  TiercelFeedLeaderless: ['feed_leading', '1x30 0x10'],
}

test('each alert is quiet while all is well, and fires when it is not', async () => {
  expect(Array.from(rules.matchAll(/alert: (\w+)/g), ([, name]) => name)).toEqual(Object.keys(TROUBLE))
  const tests = Object.entries(TROUBLE).map(([alert, [metric, values]]) => {
    const firing = (time, value) => ({
      expr: `count(ALERTS{alertname="${alert}",alertstate="firing"}) or vector(0)`,
      eval_time: time,
      exp_samples: [{ labels: '{}', value }],
    })
    const series = [
      { series: `tiercel_${metric}`, values },
      { series: 'tiercel_loads_total', values: '0+100x41' },
    ]
    return { interval: '1m', input_series: series, promql_expr_test: [firing('30m', 0), firing('40m', 1)] }
  })
  const files = { 'alerts.yml': rules, 'test.yml': JSON.stringify({ rule_files: ['alerts.yml'], tests }) }
  expect(await promtool(['test', 'rules', 'test.yml'], { files })).toContain('SUCCESS')
})

test("the dashboard's queries are valid, and it and the alerts name only metrics that exist", async () => {
  const registry = new Registry()
  const [cache] = await fleet.caches(1, 'rows', { loader })
  onTestFinished(registerMetrics(cache.tiercel, { registry }))
  const dashboard = monitoring('dashboard.json')
  const named = `${dashboard} ${rules}`.match(/tiercel_\w+/g).map((name) => name.replace(/_bucket$/, ''))
  expect(named.filter((name) => !registry.getSingleMetric(name))).toEqual([])
  const queries = JSON.parse(dashboard)
    .panels.flatMap(({ targets }) => targets)
    .map(({ expr }, n) => ({ record: `query${n}`, expr: expr.replaceAll('$__rate_interval', '1m') }))
  const files = { 'queries.yml': JSON.stringify({ groups: [{ name: 'dashboard', rules: queries }] }) }
  expect(await promtool(['check', 'rules', 'queries.yml'], { files })).toContain('SUCCESS')
})
