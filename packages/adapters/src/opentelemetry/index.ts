import {
  type BatchObservableResult,
  type MeterProvider,
  metrics,
  SpanKind,
  type SpanOptions,
  SpanStatusCode,
  type TracerProvider,
  trace,
} from '@opentelemetry/api'
import type { Tiercel } from 'tiercel'
import { LOAD_DURATION, METRICS } from '../metrics/catalogue.js'
import { observe } from '../metrics/channels.js'

export interface InstrumentOptions {
  /** Default: the global one. */
  readonly meterProvider?: MeterProvider | undefined
  /** Default: the global one. */
  readonly tracerProvider?: TracerProvider | undefined
  /** A Redis request serves many callers, so its span has no parent. Default: true. */
  readonly redisSpans?: boolean | undefined
}

/** These run several times a second in an idle process. */
const PERIODIC = new Set(['beat', 'time', 'sync', 'flushAcquire', 'lock'])

/** Reports an instance's metrics, and a span for each load and Redis request. The result undoes that. */
export function instrument(tiercel: Tiercel, options: InstrumentOptions = {}): () => void {
  const { meterProvider = metrics, tracerProvider = trace, redisSpans = true } = options
  const [meter, tracer] = [meterProvider.getMeter('tiercel'), tracerProvider.getTracer('tiercel')]
  const fleet = tiercel.namespace
  const observables = METRICS.map(({ name, kind, help: description, unit = '', read }) => {
    const create = kind === 'counter' ? 'createObservableCounter' : 'createObservableGauge'
    return { read, observable: meter[create](`tiercel.${name}`, { description, unit }) }
  })
  const collect = (result: BatchObservableResult): void => {
    for (const { read, observable } of observables) {
      for (const [value, labels] of read(tiercel)) result.observe(observable, value, { fleet, ...labels })
    }
  }
  const all = observables.map(({ observable }) => observable)
  const advice = { explicitBucketBoundaries: LOAD_DURATION.buckets }
  const durations = meter.createHistogram('tiercel.load.duration', {
    description: LOAD_DURATION.help,
    unit: 's',
    advice,
  })
  meter.addBatchObservableCallback(collect, all)

  function startSpan(name: string, given: SpanOptions): (error: unknown) => void {
    const span = tracer.startSpan(name, given)
    return (error) => {
      // Only the type is recorded, since a message may quote a key or a value.
      if (error !== undefined)
        span
          .setStatus({ code: SpanStatusCode.ERROR })
          .setAttribute('error.type', Object(error).name ?? 'Error')
      span.end()
    }
  }

  const stopLoads = observe('load', fleet, ({ cache, keys }) => {
    const began = performance.now()
    const end = startSpan(`load ${cache}`, {
      attributes: { 'tiercel.fleet': fleet, 'tiercel.cache': cache, 'tiercel.keys': keys },
    })
    return (error) => {
      durations.record((performance.now() - began) / 1000, { fleet, cache })
      end(error)
    }
  })
  const stopRequests = !redisSpans
    ? undefined
    : observe('redis', fleet, ({ operation, address }) => {
        const attributes = {
          'db.system.name': 'redis',
          'db.operation.name': operation,
          'server.address': address,
        }
        return PERIODIC.has(operation)
          ? undefined
          : startSpan(`redis ${operation}`, { kind: SpanKind.CLIENT, root: true, attributes })
      })
  return () => {
    meter.removeBatchObservableCallback(collect, all)
    stopLoads()
    stopRequests?.()
  }
}
