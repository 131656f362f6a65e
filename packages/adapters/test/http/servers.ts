import 'reflect-metadata'
import { once } from 'node:events'
import { request as httpRequest } from 'node:http'
import { buffer } from 'node:stream/consumers'
import { All, Controller, Req, Res } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { ExpressAdapter } from '@nestjs/platform-express'
import { FastifyAdapter } from '@nestjs/platform-fastify'
import { responseCache as forExpress } from '@tiercel/adapters/express'
import { responseCache as forFastify } from '@tiercel/adapters/fastify'
import { CachedResponse } from '@tiercel/adapters/nestjs'
import express5 from 'express'
import express4 from 'express4'
import Fastify from 'fastify'
import { onTestFinished } from 'vitest'
import { decorated, moduleOf } from '../nest/applications.js'

/** Listens on loopback until the test ends, and gives a client. */
export async function listen(app) {
  const listening = await app.listen(
    ...(app.inject && !app.getHttpServer ? [{ port: 0, host: '127.0.0.1' }] : [0, '127.0.0.1']),
  )
  const server = app.getHttpServer?.() ?? app.server ?? listening
  if (!server.listening) await once(server, 'listening')
  onTestFinished(async () => {
    server.closeAllConnections()
    await (app.close ? app : server).close()
  })
  return clientOf(server.address().port)
}

/** Unlike `fetch`, it sends any Host, and neither follows redirects nor decompresses. */
function clientOf(port) {
  const open = (path = '/page', headers = {}, { body, ...options } = {}) =>
    new Promise((resolve, reject) =>
      httpRequest({ host: '127.0.0.1', port, path, headers, agent: false, ...options }, resolve)
        .on('error', reject)
        .end(body),
    )
  const get = async (...args) => {
    const response = await open(...args)
    const { statusCode: status, headers } = response
    const bytes = await buffer(response)
    return { status, headers, bytes, text: String(bytes), tier: headers['cache-status']?.split('detail=')[1] }
  }
  return Object.assign(get, { open })
}

export function nestApp(platform, metadata, options = {}) {
  const adapter = platform === 'Fastify' ? new FastifyAdapter(options) : new ExpressAdapter()
  return NestFactory.create(moduleOf(metadata), adapter, { logger: false, abortOnError: false })
}

/*
 * Each serves every path and method from `handler(request, response)`, which gives the body. `before` runs ahead of the
 * cache, and `late` as the response leaves. All three set headers with `response.header` and the status with `.status`.
 */

function lateForExpress(late) {
  return (request, response, next) => {
    const { writeHead } = response
    response.writeHead = (...args) => {
      late(request, response)
      return writeHead.apply(response, args)
    }
    next()
  }
}

function aroundExpress(app, { before, late, trustProxy = false }) {
  app.set('trust proxy', trustProxy).set('env', 'test')
  if (late) app.use(lateForExpress(late))
  if (before) app.use((request, response, next) => before(request, response, next))
  return app
}

function aroundFastify(app, { before, late }) {
  if (late) app.addHook('onSend', async (request, reply) => void late(request, reply))
  if (before) app.addHook('onRequest', (request, reply, done) => void before(request, reply, done))
  return app
}

const onExpress = (express) => (cache, handler, setup) =>
  listen(
    aroundExpress(express(), setup).use(forExpress(cache, setup.options), (request, response, next) =>
      handler(request, response).then((body) => response.headersSent || response.send(body), next),
    ),
  )

const onFastify = (cache, handler, setup) =>
  listen(
    aroundFastify(Fastify({ trustProxy: setup.trustProxy }), setup).all(
      '/*',
      forFastify(cache, setup.options),
      handler,
    ),
  )

const onNest = (platform) => async (cache, handler, setup) => {
  class Pages {
    page(request, response) {
      return handler(request, response)
    }
  }
  Req()(Pages.prototype, 'page', 0)
  Res({ passthrough: true })(Pages.prototype, 'page', 1)
  Controller()(
    decorated(Pages, {
      page: [All(platform === 'Fastify' ? '*' : '{*path}'), CachedResponse(cache, setup.options)],
    }),
  )
  const app = await nestApp(platform, { controllers: [Pages] }, { trustProxy: setup.trustProxy })
  const around = platform === 'Fastify' ? aroundFastify : aroundExpress
  around(app.getHttpAdapter().getInstance(), setup)
  return listen(app)
}

export const FRAMEWORKS = [
  ['Express 5', onExpress(express5)],
  ['Express 4', onExpress(express4)],
  ['Fastify', onFastify],
  ['Nest on Express', onNest('Express')],
  ['Nest on Fastify', onNest('Fastify')],
]
