import { Counter, Gauge, Histogram, type Registry, register } from 'prom-client'
import type { Tiercel } from 'tiercel'
import { LOAD_DURATION, METRICS } from '../metrics/catalogue.js'
import { observe } from '../metrics/channels.js'

interface Shared {
  readonly instances: Set<Tiercel>
  readonly durations: Histogram
}

const DURATIONS = 'tiercel_load_duration_seconds'
const registries = new WeakMap<Registry, Shared>()

function define(registry: Registry): Shared {
  const instances = new Set<Tiercel>()
  for (const { name, kind, unit, help, labels, read } of METRICS) {
    const config = {
      name: `tiercel_${name.replaceAll('.', '_')}${unit ? '_seconds' : ''}${kind === 'counter' ? '_total' : ''}`,
      help,
      labelNames: ['fleet', ...labels],
      registers: [registry],
      collect(this: Counter | Gauge): void {
        this.reset()
        for (const tiercel of instances) {
          for (const [value, own] of read(tiercel)) this.inc({ fleet: tiercel.namespace, ...own }, value)
        }
      },
    }
    registry.registerMetric(kind === 'counter' ? new Counter(config) : new Gauge(config))
  }
  return {
    instances,
    durations: new Histogram({
      ...LOAD_DURATION,
      name: DURATIONS,
      labelNames: ['fleet', 'cache'],
      registers: [registry],
    }),
  }
}

/** Lists an instance's metrics in a prom-client registry. They are read at each scrape. The result undoes that. */
export function registerMetrics(
  tiercel: Tiercel,
  { registry = register }: { registry?: Registry } = {},
): () => void {
  const shared = (registry.getSingleMetric(DURATIONS) && registries.get(registry)) || define(registry)
  registries.set(registry, shared)
  shared.instances.add(tiercel)
  const stop = observe('load', tiercel.namespace, ({ namespace, cache }) => {
    const end = shared.durations.startTimer({ fleet: namespace, cache })
    return () => end()
  })
  return () => {
    shared.instances.delete(tiercel)
    stop()
  }
}
